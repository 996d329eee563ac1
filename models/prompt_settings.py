from nightschool.models.sections import Section


class EvolutionSettings(Section): ...
