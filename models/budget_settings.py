from nightschool.models.sections import Section


class BudgetSettings(Section): ...
