"""Parameters that several flows share. Prefect builds each flow's form from these types."""

from typing import Annotated

from pydantic import Field

ProjectFilter = Annotated[str | None, Field(description="Only this project. Leave empty for all.")]
AgentFilter = Annotated[str | None, Field(description="Only this agent. Leave empty for all.")]
Force = Annotated[bool, Field(description="Also do work that is not due.")]

Project = Annotated[str, Field(min_length=1, description="The agent's project.")]
Agent = Annotated[str, Field(min_length=1, description="The agent's name.")]
By = Annotated[str, Field(pattern=r"\S", description="Your name, for the audit trail.")]
Reason = Annotated[str, Field(pattern=r"\S", description="Why, for the audit trail.")]
