"""Parameters that several flows share. Prefect builds each flow's form from these types."""

from typing import Annotated

from pydantic import AfterValidator, Field

# A field that someone has typed in and cleared comes as an empty string.
Blankable = Annotated[str | None, AfterValidator(lambda text: text or None)]

ProjectFilter = Annotated[Blankable, Field(description="Only this project. Leave empty for all.")]
AgentFilter = Annotated[Blankable, Field(description="Only this agent. Leave empty for all.")]
Force = Annotated[bool, Field(description="Also do work that is not due.")]

Project = Annotated[str, Field(min_length=1, description="The project's name.")]
Agent = Annotated[str, Field(min_length=1, description="The agent's name.")]
By = Annotated[str, Field(pattern=r"\S", description="Your name, for the audit trail.")]
Reason = Annotated[str, Field(pattern=r"\S", description="Why, for the audit trail.")]
