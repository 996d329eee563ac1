"""The simulated world's measured parameters: `python -m benchmarks.gain_sources` prints them from the public data."""

import gzip
import json
from collections import Counter, defaultdict
from itertools import combinations
from math import cos, pi, sqrt
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any

import numpy as np

from benchmarks.harness import DATA
from benchmarks.routing_replay import World
from nightschool.memory.terms import terms

_BANDS, _TYPES = 4, 4
_COST_LIMIT = 3.0  # The dollars at which these runs were stopped.
_ENOUGH_CALLS = 30
_RECURRING = 0.1


def measured(data: Path) -> dict[str, Any]:
    return _agents(data) | _tools(data) | _queries(data)


def _agents(data: Path) -> dict[str, Any]:
    """The most successful agent of each quarter by price, on the three commonest task types and on the rest."""
    table = World.from_table(data / "routing" / "swe-bench.csv")
    bands = np.split(table.cost.mean(axis=0).argsort(), _BANDS)
    chosen = [band[table.success[:, band].mean(axis=0).argmax()] for band in bands]
    success, cost = table.success[:, chosen], table.cost[:, chosen]
    rank = (-np.bincount(table.types)).argsort().argsort()
    types = [np.minimum(rank[table.types], _TYPES - 1) == kind for kind in range(_TYPES)]
    relative, solved = cost / cost.mean(axis=0), success == 1
    return {
        "type_shares": _rounded([rows.mean() for rows in types]),
        "success": _rounded(np.transpose([success[rows].mean(axis=0) for rows in types])),
        "usd": _rounded(np.transpose([cost[rows].mean(axis=0) for rows in types]), 3),
        "shared_difficulty": _rounded(fmean(_tetrachoric(*pair) for pair in combinations(solved.T, 2))),
        "cost_spread": _rounded(np.log(relative[relative > 0]).std()),
        "failure_cost": _rounded(relative[~solved].mean() / relative[solved].mean()),
        "runaway_share": _rounded((table.cost >= _COST_LIMIT).mean(), 3),
    }


def _tetrachoric(one: Any, other: Any) -> float:
    """The correlation of two normal variables from their signs, by the cosine approximation."""
    odds = (one & other).sum() * (~one & ~other).sum() / ((one & ~other).sum() * (~one & other).sum())
    return cos(pi / (1 + sqrt(odds)))


def _tools(data: Path) -> dict[str, Any]:
    with gzip.open(data / "runs" / "tau-bench-airline.json.gz") as file:
        runs = [(run["reward"] >= 1, _results(run["traj"])) for run in json.load(file)]
    with gzip.open(data / "runs" / "agentdojo.jsonl.gz") as file:
        runs += [(run["success"], _results(run["messages"])) for run in map(json.loads, file)]
    by_tool, again = defaultdict(list), []
    for _, results in runs:
        for number, (tool, failed) in enumerate(results):
            by_tool[tool].append(failed)
            if failed:
                again += [later for name, later in results[number + 1 :] if name == tool][:1]
    rates = [fmean(calls) for calls in by_tool.values() if len(calls) >= _ENOUGH_CALLS]
    troubled = [won for won, results in runs if any(failed for _, failed in results)]
    smooth = [won for won, results in runs if results and not any(failed for _, failed in results)]
    return {
        "lookups": round(fmean(len(results) for _, results in runs)),
        "tool_failure": _rounded(np.quantile(rates, [0.5, 0.9, 1.0])),
        "failed_call_effect": _rounded(NormalDist().inv_cdf(fmean(troubled)) - NormalDist().inv_cdf(fmean(smooth))),
        "trap_share": _rounded(len(troubled) / len(runs)),
        "stubbornness": _rounded(fmean(again)),
    }


def _results(messages: list[dict[str, Any]]) -> list[tuple[str, bool]]:
    """Each result's tool, and whether it failed."""
    names, results = {}, []
    for message in messages:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls") or ()}
        if message["role"] == "tool":
            results.append((names[message["tool_call_id"]], str(message["content"]).startswith("Error")))
    return results


def _queries(data: Path) -> dict[str, Any]:
    """How many of a query's terms are in the right description, recur in its other queries, or do neither."""
    documents = map(json.loads, (data / "retrieval" / "docs.jsonl").read_text().splitlines())
    described = {one["id"]: set(terms(one["text"])) for one in documents}
    asked = defaultdict(list)
    with gzip.open(data / "retrieval" / "queries-learn.jsonl.gz") as file:
        for query in map(json.loads, file):
            asked[query["relevant"]].append(set(terms(query["text"])))
    counts, jargon = [], []
    for id, queries in asked.items():
        uses = Counter(term for query in queries for term in query - described[id])
        recurring = {term for term, count in uses.items() if count - 1 >= _RECURRING * len(queries)}
        counts += [(len(one & described[id]), len(one & recurring), len(one)) for one in queries]
        jargon += [len(recurring)] * len(queries)
    own, recurs, length = np.mean(counts, axis=0)
    return {
        "method_words": round(fmean(map(len, described.values()))),
        "jargon_words": round(fmean(jargon)),
        "query_words": round(length),
        "query_mix": _rounded(np.array([own, recurs, length - own - recurs]) / length),
    }


def _rounded(values: Any, digits: int = 2) -> Any:
    return np.round(values, digits).tolist()


if __name__ == "__main__":
    for name, value in measured(DATA).items():
        print(f"{name} = {value}")
