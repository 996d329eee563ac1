"""The `[steering]` section of the settings."""

from nightschool.models.sections import Section


class SteeringSettings(Section):
    pass
