import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nightschool.exceptions import NightschoolError
from nightschool.importers.loading import Importer
from tests.harness import count, exported, invoke
from tests.traces import AGENT, EPOCH, chat, document, in_base64, raised, span, tool, usage

pytestmark = pytest.mark.usefixtures("home")

# In the order in which they end. `book` and `search` overlap, and two instrumentations report the first model call.
TRACE = [
    span(3, 2, 1, 2, chat(900, 100)),
    span(2, 1, 1, 2, chat(900, 100)),
    span(5, 1, 4, 7, tool("book"), **raised("shop.Full", "mail ada@example.com")),
    span(4, 1, 3, 9, tool("search")),
    span(6, 1, 10, 11, chat(1_800, 200)),
    span(7, 1, 12, 15, tool("pay")),
    span(1, None, 0, 16, AGENT | usage(2_700, 300)),
]
# Action, ok, previous, tokens before, latency after.
STEPS = [("book", False, None, 0.01, 0.1), ("search", True, None, 0.01, 0.2), ("pay", True, "search", 0.03, 0.1)]
TEXT = json.dumps(document(TRACE))


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def steps():
    rows = exported("transitions")
    return [(r["action"], r["ok"], r["previous"], r["state_before"][3], r["state_after"][2]) for r in rows]


def imported(tmp_path, text, *options):
    (tmp_path / "traces.json").write_text(text)
    return invoke("import", tmp_path / "traces.json", *options)


def test_a_trace_is_the_same_however_it_was_written(tmp_path, store):
    tempo = TEXT.replace("resourceSpans", "batches").replace("scopeSpans", "instrumentationLibrarySpans")
    spellings = [
        TEXT,
        json.dumps([document(list(map(in_base64, TRACE)))], indent=1),
        tempo.replace('"code": 2', '"code": "STATUS_CODE_ERROR"'),
        re.sub(r'"(\d{19})"', r"\1", json.dumps({"trace": document(TRACE[::-1])})),
        re.sub(r'"[a-z]+[A-Z]\w+":', lambda key: re.sub("([A-Z])", r"_\1", key[0]).lower(), TEXT),
        lines({"resourceLogs": []}, *(document([one]) for one in TRACE + TRACE)),
        TEXT.replace("[{", "[{\n", 1),
    ]
    for number, text in enumerate(spellings):
        assert "tokens read: 3,000" in imported(tmp_path, text, "--project", number)
        assert "new records: 0" in imported(tmp_path, TEXT, "--project", number)
    assert steps() == STEPS * len(spellings)
    assert {(r["task"], r["agent"], r["success"]) for r in exported("outcomes")} == {(f"{7:032x}", "bot", None)}
    assert {(r["error_type"], r["message"]) for r in exported("failures")} == {("Full", "mail <email>")}
    assert count(store, "transitions", f"at = to_timestamp({EPOCH + 15})") == len(spellings)
    assert count(store, "ledger") == count(store, "budget_counters") == 0


def test_a_trace_may_be_spread_over_files(tmp_path):
    for number, one in enumerate(reversed(TRACE)):
        (tmp_path / f"{number}.json").write_text(json.dumps(document([one])))
    invoke("import", tmp_path)
    assert steps() == STEPS


def test_a_growing_file_adds_only_what_is_new_even_once_it_names_the_agent(tmp_path, store):
    failing = [*TRACE[:-1], TRACE[-1] | raised("Full", "mail bob@example.com")]
    whole = lines(*(document([one], service="shop") for one in failing))
    assert "unfinished" in imported(tmp_path, whole[: whole.index('"pay"')])
    assert [row["success"] for row in exported("outcomes")] == [None]
    for _ in range(2):
        imported(tmp_path, whole)
    assert steps() == STEPS
    assert [(row["agent"], row["success"]) for row in exported("outcomes")] == [("shop", False)]
    assert (count(store, "failures"), count(store, "failures", "echo")) == (2, 1)
    invoke("wm", "reset", "shop", "--yes")
    imported(tmp_path, whole)
    assert (steps(), count(store, "failures"), count(store, "turns")) == (STEPS, 2, 1)


def test_only_a_failure_of_the_whole_run_is_an_outcome(tmp_path):
    error = raised("ValueError", "no")
    runs = [
        [span(2, 1, 1, 2, AGENT, **error), span(1, None, 0, 3, AGENT, status={"code": 1})],
        [span(2, 1, 1, 2, AGENT, **error), span(3, 1, 3, 4, tool("a"))],
        [span(2, 1, 1, 2, tool("a"), **error), span(3, 1, 1, 3, {}, **error)],
        [span(2, 1, 1, 2, tool("a")), span(1, None, 0, 3, AGENT, **raised("GraphInterrupt", ""))],
        [span(2, 1, 1, 2, tool("a")), span(1, None, 0, 3, {}, **error)],
        [span(2, 1, 1, 2, AGENT, **error), span(1, None, 0, 3, {})],
        [span(1, None, 0, 3, {"http.method": "GET"}, **error)],
    ]
    spans = [one | {"traceId": f"{number:x}"} for number, run in enumerate(runs, start=1) for one in run]
    assert "traces with no tool or model span: 1" in imported(tmp_path, json.dumps(document(spans)))
    outcomes = {int(row["task"]): row["success"] for row in exported("outcomes")}
    assert outcomes == {1: None, 2: None, 3: None, 4: None, 5: False, 6: False}


def test_two_instrumentations_that_share_no_context_count_once(tmp_path):
    framework = [span(2, 1, 1, 4, chat(900, 100)), span(3, 1, 5, 8, tool("search"))]
    client = [span(4, 9, 2, 3, chat(900, 100)), span(5, 9, 6, 7, tool("search"))]
    report = imported(tmp_path, lines(document(framework), document(client, "client")))
    assert ("tokens read: 1,000" in report, len(steps())) == (True, 1)


def test_a_bad_span_costs_only_itself(tmp_path, store):
    bad = [7, {}, TRACE[3] | {"endTimeUnixNano": "soon"}, span(8, 1, 1, 2, tool("\0")), TRACE[3] | {"status": 2}]
    loop = [span(20, 21, 1, 2, usage(1, 1), trace=8), span(21, 20, 1, 2, usage(1, 1), trace=8)]
    with pytest.raises(NightschoolError, match="bad records: 5"):
        imported(tmp_path, json.dumps(document(bad + TRACE + loop)))
    assert steps() == STEPS


def test_the_public_traces_give_exact_counts(data):
    assert "tokens read: 4,777" in invoke("import", data / "traces")
    assert [(row["agent"], row["action"], row["ok"]) for row in exported("transitions")] == [
        ("helm-agent", "helm_list_releases", True),
        ("openinference", "tavily_search", True),
        ("openinference", "tavily_extract", True),
    ]
    assert [row["success"] for row in exported("outcomes")] == [None, None]


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


LINE = {"sessionId": "s", "uuid": "u", "parentUuid": "p", "isSidechain": True, "timestamp": "2026-01-01T00:00:00Z"}
BLOCKS = [{"type": "tool_use", "id": "1", "name": "a"}, {"type": "x_tool_result", "tool_use_id": "1", "content": {}}]
LOGGED = LINE | {"message": {"role": "assistant", "id": "m", "usage": {"input_tokens": 1}, "content": BLOCKS}}
ODD = [None, True, -1, 1e400, 10**30, "", "\0\ud800", [], [[]], {}, {"": None}]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.randoms(use_true_random=False))
def test_no_damage_to_a_trace_or_a_log_crashes_the_importer(tmp_path, store, chance):
    records = json.loads(json.dumps([document([TRACE[2]]), LOGGED]))
    for holder, key in chance.sample(list(places(records)), 3):
        holder[key] = chance.choice(ODD)
    (tmp_path / "any.jsonl").write_text(lines(*records, document(TRACE[3:4])))
    importer = Importer(store, "default", None, re.compile("Error"), print)
    tally = importer.read(tmp_path / "any.jsonl", print)
    importer.finish()
    assert tally.records + tally.known + tally.bad >= 1
