import json
import uuid

import pytest

from nightschool.exceptions import NightschoolError
from tests.harness import count, exported, invoke

pytestmark = pytest.mark.usefixtures("home")

USAGE = {"input_tokens": 100, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 100, "output_tokens": 100}


def use(id, name, type="tool_use"):
    return {"type": type, "id": id, "name": name, "input": {"query": "private"}}


def result(id, content="private", type="tool_result", **flags):
    return {"type": type, "tool_use_id": id, "content": content, **flags}


def says(*blocks, **more):
    return {"role": "assistant", "content": list(blocks), **more}


def hears(*blocks):
    return {"role": "user", "content": list(blocks)}


def line(second, message, session="s1", **more):
    id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{second}{message}"))
    return {"sessionId": session, "uuid": id, "timestamp": f"2026-01-01T00:00:{second:02}Z", "message": message} | more


def text(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def imported(path, content):
    path.write_text(content)
    return invoke("import", path)


def steps(*columns):
    return [tuple(row[column] for column in columns) for row in exported("transitions")]


LOG = [
    {"type": "summary", "summary": "Booking"},
    line(0, {"role": "user", "content": "book it"}),
    line(1, says(use("a", "search"), id="m1", model="claude-x", usage=USAGE | {"output_tokens": 1})),
    line(1, says(use("b", "book"), id="m1", model="claude-x", usage=USAGE)),
    {"type": "system", "message": "hook ran", "timestamp": "a while ago"},
    line(4, hears(result("b", "full", is_error=True))),
    line(7, hears(result("a"))),
    line(8, says(use("c", "pay"), use("d", "unanswered"), id="m2", usage=USAGE)),
    line(11, hears(result("c"))),
    {"type": "result", "subtype": "success", "is_error": False, "session_id": "s1"},
]
STEPS = [("book", False, None), ("search", True, None), ("pay", True, "search")]


def test_a_run_in_one_record(tmp_path):
    messages = [
        {"role": "user", "content": "go"},
        says({"type": "text", "text": "Looking"}, use("1", "search"), use("2", "book"), use("3", "lost"), usage=USAGE),
        hears(result("2", [{"type": "text", "text": "mail ada@example.com"}], is_error=True), result("1")),
        says(use("4", "read"), use("5", "pay")),
        hears(result("4", "Errors and how to avoid them", is_error=False), result("5", "Error: declined")),
        says(
            *(use("6", "web_search", "server_tool_use"), result("6", [{"url": "private"}], "web_search_tool_result")),
            use("7", "web_fetch", "server_tool_use"),
            result("7", {"type": "web_fetch_tool_result_error", "error_code": "unavailable"}, "web_fetch_tool_result"),
            use("8", "bash", "server_tool_use"),
            result("8", {"return_code": 2, "stdout": "private", "stderr": "no"}, "bash_code_execution_tool_result"),
            *(use("9", "echo", "mcp_tool_use"), result("9", [], "mcp_tool_result", is_error=False)),
        ),
    ]
    assert "tokens read: 1,000" in imported(tmp_path / "bot.jsonl", text({"id": "r", "messages": messages}))
    assert [action for (action,) in steps("action")] == [
        "book",
        "search",
        "read",
        "pay",
        "web_search",
        "web_fetch",
        "bash",
        "echo",
    ]
    assert [(row["tool"], row["message"]) for row in exported("failures")] == [
        ("book", "mail <email>"),
        ("pay", "Error: declined"),
        ("web_fetch", "unavailable"),
        ("bash", "exit code 2\nno"),
    ]
    assert [(row["task"], row["agent"], row["success"]) for row in exported("outcomes")] == [("r", "bot", None)]


def test_a_log_keeps_its_times_and_counts_a_split_reply_once(tmp_path, store):
    assert "tokens read: 2,000" in imported(tmp_path / "s1.jsonl", text(*LOG, *LOG))
    assert steps("action", "ok", "previous") == STEPS
    rows = exported("transitions")
    assert [row["state_after"][2] * 30 for row in rows] == pytest.approx([3, 6, 3], abs=1e-3)
    assert [row["state_before"][3] for row in rows] == [0.01, 0.01, 0.02]
    assert [(row["task"], row["agent"], row["success"]) for row in exported("outcomes")] == [("s1", "claude-x", None)]
    assert (count(store, "transitions", "at < '2026-01-02'"), count(store, "ledger")) == (3, 0)


@pytest.mark.parametrize("keys", [("sessionId", "uuid", "timestamp"), ()], ids=["full", "bare"])
def test_a_log_imported_as_it_grows_doubles_nothing(tmp_path, store, keys):
    whole = text(*({key: one[key] for key in (*keys, "message")} for one in LOG if "uuid" in one))
    for size in [*range(whole.index("\n") + 9, len(whole), 150), len(whole), len(whole)]:
        imported(tmp_path / "bot.jsonl", whole[:size])
    assert steps("agent", "action") == [("bot", "book"), ("bot", "search"), ("bot", "pay")]
    assert (count(store, "turns"), count(store, "failures")) == (1, 1)


def test_a_session_resumed_under_a_new_id_adds_only_its_own_calls(tmp_path):
    copied = [one | {"sessionId": "s2"} for one in LOG if "uuid" in one]
    (tmp_path / "s1.jsonl").write_text(text(*LOG))
    (tmp_path / "s2.jsonl").write_text(text(*copied, line(20, hears(result("d")), "s2")))
    (tmp_path / "s3.jsonl").write_text(text({"type": "summary", "leafUuid": "x"}))
    invoke("import", tmp_path)
    assert steps("task", "action") == [("s1", "book"), ("s1", "search"), ("s1", "pay"), ("s2", "unanswered")]


def test_sessions_and_side_chains_are_runs_of_their_own(tmp_path):
    places = {
        "s1": ({}, {}),
        "s2": ({"sessionId": "s2"},) * 2,
        "s1/helper": ({"isSidechain": True, "agentId": "helper"},) * 2,
        "s1/root": ({"isSidechain": True, "uuid": "root"}, {"isSidechain": True, "parentUuid": "root"}),
        "s1/call": ({"parent_tool_use_id": "call"},) * 2,
    }
    asked = [line(1, says(use("1", task))) | place for task, (place, _) in places.items()]
    answered = [line(2 + n, hears(result("1"))) | place for n, (_, place) in enumerate(places.values())]
    gave_up = {"type": "result", "subtype": "error_max_turns", "is_error": True, "session_id": "s2"}
    imported(tmp_path / "bot.jsonl", text(*asked, *answered, gave_up))
    assert steps("task", "action", "previous") == [(task, task, None) for task in places]
    assert [(row["task"], row["success"]) for row in exported("outcomes") if row["success"] is not None] == [
        ("s2", False)
    ]


def test_damage_inside_a_log_is_reported_and_costs_only_its_line(tmp_path):
    damaged = '{"message": {"ro\n' + text(line(9, hears(result("nobody"))), line(9, says()) | {"timestamp": "noon"})
    with pytest.raises(NightschoolError, match="bad records: 3"):
        imported(tmp_path / "bot.jsonl", text(*LOG[:4]) + damaged + text(*LOG[4:]))
    assert steps("action", "ok") == [step[:2] for step in STEPS]
