"""What is timed, in order."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from benchmarks.interfaces.inputs import Inputs

Work = Callable[[Inputs, str], bool]


class Step(NamedTuple):
    """`work` is a function, a command line or a flow's name. Its result must hold `says`, where {n} is the size."""

    feature: str
    project: str
    interface: Literal["library", "command", "flow"]
    what: str
    work: Work | str
    says: str


Row = tuple[Literal["library", "command", "flow"], str, Work | str, str]


def _library(what: str, work: Work) -> Row:
    return "library", what, work, "True"


def _command(line: str, says: str) -> Row:
    return "command", f"`{line.replace('{folder}/', '')}`", line, says


def _flow(name: str, says: str) -> Row:
    return "flow", f"`{name}`", name, says


# By feature and project. A feature with no project works on the whole store, or on none.
_FEATURES = {
    ("World models", "tools"): [
        _library("n tasks of 4 tool calls", Inputs.call_tools),
        _flow("refit", "version 1 published"),
        _command("wm train bot", "version 2 published"),
        _command("wm inspect bot", "trained"),
        _library("advise n times", Inputs.advise),
    ],
    ("Steering", "tools"): [
        _library("n tasks that order 4 tools", Inputs.order_tools),
        _flow("review-steering", "bot"),
        _command("steer status bot", "Review"),
    ],
    ("Errors", "errors"): [
        _library("n failed tasks", Inputs.fail),
        _flow("mine-errors", "timed out"),
        _command("errors list", "timed out"),
        _library("forbidden approaches of n/10 tasks", Inputs.ask_what_failed),
    ],
    ("Budgets", "budgets"): [
        _library("n tasks that reserve and settle", Inputs.spend),
        _flow("rollup-budgets", "bot"),
        _command("budget status", "bot"),
        _command("budget report", "bot"),
    ],
    ("Prompts", "prompts"): [
        _library("n tasks with the default", Inputs.prompt),
        _command("prompts evolve triage --mutation add_emphasis", "version 2"),
        _library("n tasks in a test", Inputs.prompt),
        _command("prompts show triage", "lift"),
        _flow("evaluate-prompts", "triage"),
    ],
    ("Routing", "routing"): [
        _library("n tasks among 3 agents", Inputs.route),
        _flow("update-routing", "large"),
        _command("routing show", "large"),
        _command("routing evaluate --policy even", "Success"),
    ],
    ("Methods", "methods"): [
        _command("methods import {folder}/methods.jsonl", "{n:,} added"),
        _flow("promote-patterns", "methods"),
        _command("methods list", "m1"),
        _command("methods search refund", "score"),
        _library("200 searches among n methods", Inputs.search),
    ],
    ("Guarded worlds", "worlds"): [
        _library("n stored entities and proposals", Inputs.propose),
        _command("world denials", "Window"),
        _flow("cycle", "Window"),
    ],
    ("Import and export", "imported"): [
        _command("import {folder}/runs.jsonl", "new records: {n:,}"),
        _command("export transitions", "run-1"),
    ],
    ("Code", ""): [
        _library("first prediction, n/5 files and commits", Inputs.predict_files),
        _command("code predict retry --repo {folder}/repo", "Score"),
        _library("replay of 20 commits", Inputs.replay),
        _command("code evaluate --last 20 --repo {folder}/repo", "Replayed 20"),
    ],
    ("Whole store", ""): [
        _flow("cycle", "World models"),
        _command("report --out {folder}/report.html", "Wrote"),
        _command("backup {folder}/backup.zip", "Wrote"),
        _command("restore {folder}/backup.zip --replace --yes", "Restored"),
    ],
}

STEPS = [Step(*feature, *row) for feature, rows in _FEATURES.items() for row in rows]
