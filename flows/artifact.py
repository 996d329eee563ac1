"""The Markdown artifact that every flow leaves: what changed, and why."""

import gc
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from uuid import UUID

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from nightschool.exceptions import NightschoolError
from nightschool.formats.text import free_text, printable
from nightschool.models.shards import WHOLE, Share
from nightschool.tasks.maintenance import check_store, note_run

_MAX_ROWS = 500
_NAMED_FAILURES = 5
_SLOW_SECONDS = 1


def literal(text: object) -> str:
    """Users' text as a code span, in which Markdown and HTML mean nothing. Safe in a table cell."""
    shown = re.sub(r"(\\*)\|", r"\1\1\\|", printable(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    pad = " " if len(fence) > 1 or not shown else ""
    return f"{fence}{pad}{shown}{pad}{fence}"


class Artifact:
    """In a shard, `run` is the cycle's id, and `share` says which projects and agents are this run's to work on."""

    def __init__(self, run: UUID, share: Share = WHOLE) -> None:
        self.run = run
        self.share = share
        self.totals: Counter[str] = Counter()
        self.failures: list[str] = []
        self.blocks: list[str] = []

    def say(self, markdown: str) -> None:
        self.blocks.append(markdown)

    def count(self, amounts: Mapping[str, int]) -> None:
        """State amounts that a cycle adds up over its shards."""
        self.totals.update(amounts)
        self.say(" ".join(f"{what}: {amount:,}." for what, amount in amounts.items()))

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        lines = [f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)]
        self.say("\n".join(lines[: _MAX_ROWS + 2]))
        if (hidden := len(lines) - 2 - _MAX_ROWS) > 0:
            self.say(f"{hidden:,} more rows are not shown.")

    def fail(self, message: str) -> None:
        """Note a failure. The flow goes on, and ends as failed."""
        self.failures.append(message := free_text(message))
        self.say(f"**Failed:** {literal(message)}")

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """A section of the artifact. An error in it does not stop the steps after it."""
        self.say(f"## {title}")
        started = time.monotonic()
        try:
            yield
        except NightschoolError as error:
            self.fail(str(error))
        except Exception as error:
            get_run_logger().exception("The step %r failed", title)
            self.fail(f"{title}: {type(error).__name__}: {error}")
        if (seconds := time.monotonic() - started) > _SLOW_SECONDS:
            get_run_logger().info("The step %r took %.1f s", title, seconds)


@contextmanager
def publishing() -> Iterator[Artifact]:
    """Collect the current flow run's artifact, publish it, and fail the run if any step failed."""
    flow, artifact = str(flow_run.get_flow_name()), Artifact(UUID(flow_run.get_id()))
    # Steps read rows by the hundred thousand. At the usual 700, looking for cycles among them doubles the cost.
    gc.set_threshold(100_000)
    check_store()
    yield artifact
    create_markdown_artifact("\n\n".join(artifact.blocks), key=flow, description="What changed, and why")
    more = [f"and {unnamed:,} more"] if (unnamed := len(artifact.failures) - _NAMED_FAILURES) > 0 else []
    error = "; ".join(artifact.failures[:_NAMED_FAILURES] + more) or None
    note_run(flow, artifact.run, error)
    if error:
        raise NightschoolError(error)
