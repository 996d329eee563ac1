"""What every operator's form does around its action."""

from collections.abc import Iterator
from contextlib import contextmanager

from nightschool.flows.alerts import alerts_step
from nightschool.flows.artifact import Artifact, literal, publishing
from nightschool.models.advice import Decision


@contextmanager
def deciding(title: str, by: str, reason: str) -> Iterator[tuple[Artifact, Decision]]:
    """Run the block as the flow's one step, say who asked for it and why, and send any alert that it has caused."""
    with publishing() as artifact:
        with artifact.step(title):
            yield artifact, Decision(by, reason, artifact.run)
        artifact.say(f"Asked for by {literal(by)}, because {literal(reason)}.")
        alerts_step(artifact)
        artifact.idle_steps.clear()
