"""Writing the figures into the benchmarks page and the README, between each file's two marks."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks.catalog import BENCHMARKS, HEADLINES, SECTIONS
from benchmarks.harness import ROOT
from benchmarks.results import Result

_START, _END = "<!-- written by `python -m benchmarks` -->", "<!-- end -->"


def rendered(results: dict[str, Result]) -> dict[Path, str]:
    """Each file as it should read."""
    parts = {
        ROOT / "docs" / "benchmarks.md": "\n\n".join(_page(results)),
        ROOT / "README.md": _table(("Measure", "Result", "Target", "Detail"), _headlines(results)),
    }
    return {path: _between_marks(path.read_text("utf-8"), part) for path, part in parts.items()}


def _between_marks(text: str, part: str) -> str:
    return f"{text[: text.index(_START)]}{_START}\n\n{part}\n\n{text[text.index(_END) :]}"


def _page(results: dict[str, Result]) -> Iterator[str]:
    figures = [(name, figure) for name, result in results.items() for figure in result.figures if figure.verdict]
    misses = [f"- [{name}](#{name}): {figure.name}" for name, figure in figures if not figure.met]
    machines = " and on ".join(sorted({result.machine for result in results.values()}))
    minutes = sum(result.seconds for result in results.values()) / 60
    yield f"These figures took {minutes:.0f} minutes, on {machines}."
    yield "## Targets"
    yield f"Of {len(figures)} targets, {len(figures) - len(misses)} are met." + " These are missed:" * bool(misses)
    if misses:
        yield "\n".join(misses)
    for heading, section in SECTIONS.items():
        yield f"## {heading}"
        for name in section:
            yield from _benchmark(name, results.get(name))


def _benchmark(name: str, result: Result | None) -> Iterator[str]:
    title, _, method = inspect.cleandoc(BENCHMARKS[name].__doc__ or "").partition("\n\n")
    yield f"### {name}"
    yield f"**{title}**\n{method}".strip()
    if result is None:
        yield "It has not been run."
        return
    rows = ((figure.name, figure.result, figure.verdict, figure.detail) for figure in result.figures)
    yield _table(("Measure", "Result", "Target", "Detail"), rows)


def _headlines(results: dict[str, Result]) -> Iterator[Sequence[str]]:
    for title, name, measure in HEADLINES:
        if name in results:
            [figure] = [figure for figure in results[name].figures if figure.name == measure]
            yield f"[{title}](docs/benchmarks.md#{name})", figure.result, figure.verdict, figure.detail


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)
