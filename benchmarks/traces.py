"""Importing simulated traces and logs at two sizes, and what the span processor adds to a span."""

import json
import re
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider

from benchmarks.harness import Figure, peak_megabytes, take_turns
from nightschool import Recorder
from nightschool.home import Home
from nightschool.importers.loading import Importer
from nightschool.integrations.opentelemetry import NightschoolSpanProcessor
from nightschool.models.store import connect
from tests.traces import AGENT, chat, document, raised, span, tool, usage

_USUAL_CALLS = 10_000
_CALLS_A_RUN = 10
_CONTENT = "lorem ipsum " * 80


def _traces(calls: int) -> Iterator[object]:
    """A model span and a tool span for each call, one in ten failing, under an agent span."""
    for run in range(1, calls // _CALLS_A_RUN + 1):
        spans = [span(1, None, 0, 99, AGENT | usage(9_000, 1_000), run)]
        for call in range(1, _CALLS_A_RUN + 1):
            error = raised("LookupError", f"no order {run}") if call == 3 else {}
            spans.append(span(2 * call, 1, 4 * call, 4 * call + 1, chat(900, 100) | {"input.value": _CONTENT}, run))
            spans.append(span(2 * call + 1, 1, 4 * call + 2, 4 * call + 3, tool(f"tool_{call}"), run, **error))
        yield document(spans)


def _log(calls: int) -> Iterator[object]:
    """One session with all the calls, which is the hardest case for memory."""
    for call in range(calls):
        asks = [{"type": "tool_use", "id": f"toolu_{call}", "name": f"tool_{call % 10}", "input": {}}]
        hears = [
            {"type": "tool_result", "tool_use_id": f"toolu_{call}", "content": _CONTENT, "is_error": call % 10 == 3}
        ]
        reply = {"role": "assistant", "id": f"msg_{call}", "content": asks, "usage": {"input_tokens": 900}}
        for turn, message in enumerate((reply, {"role": "user", "content": hears}), start=2 * call):
            yield {"sessionId": "s", "uuid": str(uuid.UUID(int=turn)), "timestamp": 1.75e9 + turn, "message": message}


def time_import(path: str, calls: int) -> None:
    with connect(Home.from_environment()) as store:
        started, importer = time.process_time(), Importer(store, path, None, re.compile("^Error"), print)
        tally = importer.read(Path(path), lambda records: None)
        importer.finish()
        assert tally.transitions == calls, tally
        print(time.process_time() - started)


def imports(home: Home) -> Iterator[Figure]:
    """Importing traces and logs.

    Simulated files: OTLP with a model span for each call, and a log of one session, which is the hardest case for
    memory. Memory is what the import adds to an idle process.
    """

    def measure(records: Iterator[object], name: str, calls: int) -> tuple[float, float, float]:
        with (path := home.folder() / f"{name}-{calls}.jsonl").open("w") as file:
            file.writelines(f"{json.dumps(record)}\n" for record in records)
        seconds, peak = peak_megabytes(
            f"from benchmarks.traces import time_import; time_import({str(path)!r}, {calls})"
        )
        return seconds, peak, path.stat().st_size / 2**20

    for name, make in (("traces", _traces), ("log", _log)):
        idle = measure(make(_CALLS_A_RUN), name, _CALLS_A_RUN)[1]
        usual, large = (measure(make(calls), name, calls) for calls in (_USUAL_CALLS, 10 * _USUAL_CALLS))
        detail = f"{usual[0]:.1f} s for {_USUAL_CALLS:,} calls in {usual[2]:.0f} MiB, then {large[0]:.1f} s"
        yield Figure(f"import {name}: CPU time at ten times the size", large[0] / usual[0], detail, at_most=13)
        small, big = usual[1] - idle, large[1] - idle
        yield Figure(
            f"import {name}: memory at ten times the size", big / small, f"{small:.0f} MiB, then {big:.0f}", at_most=13
        )


def processor(home: Home) -> Iterator[Figure]:
    """The OpenTelemetry span processor.

    CPU time added to each kind of span. A model span is also priced.
    """
    bare, recording = TracerProvider(), TracerProvider()
    with Recorder("bot") as rec:
        recording.add_span_processor(NightschoolSpanProcessor(rec))

        def microseconds(provider: TracerProvider, attributes: dict[str, object]) -> float:
            tracer = provider.get_tracer("framework")
            with tracer.start_as_current_span("run", attributes=AGENT):
                started = time.thread_time()
                for _ in range(2_000):
                    tracer.start_span("span", attributes=attributes).end()
                return (time.thread_time() - started) / 2_000 * 1e6

        kinds = {"tool": tool("search"), "model": chat(900, 100), "other": {"http.method": "GET"}}
        for kind, attributes in kinds.items():
            ours, alone = take_turns(
                lambda attributes=attributes: microseconds(recording, attributes),
                lambda attributes=attributes: microseconds(bare, attributes),
            )
            detail, limit = f"the SDK alone takes {alone:.0f}", 50 if kind == "tool" else None
            yield Figure(f"span processor: microseconds added, {kind} span", ours - alone, detail, at_most=limit)


BENCHMARKS = {"import-traces": imports, "span-processor": processor}
