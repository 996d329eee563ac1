"""Queries that a caller waits for, and the connection under them."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from nightschool import Recorder
from nightschool.exceptions import StoreUnavailable
from nightschool.recorder import connection, round_trips
from nightschool.recorder.round_trips import MAX_CONNECTIONS, RoundTrips
from tests.harness import ZEROS, eventually, run_agent
from tests.spending import pay

BACKEND = "SELECT pg_backend_pid()"


@pytest.fixture
def trips(home):
    trips = RoundTrips(home)
    yield trips
    trips.close()


def test_a_connection_is_kept_and_replaced_when_the_server_closes_it(store, trips):
    [(first,)] = trips.query(BACKEND, (), 10)
    assert trips.query(BACKEND, (), float("inf")) == [(first,)]
    store.execute("SELECT pg_terminate_backend(%s, 10000)", (first,))
    assert trips.query(BACKEND, (), 10) != [(first,)]


def test_many_callers_share_a_few_connections_which_close_ends(store, trips, monkeypatch):
    monkeypatch.setattr(round_trips, "SPARE_SECONDS", 600)
    threads = set(threading.enumerate())
    with ThreadPoolExecutor(20) as pool:
        rows = list(pool.map(lambda n: trips.query(f"{BACKEND}, %s, pg_sleep(0.02)", (n,), 30)[0], range(40)))
    assert [row[1] for row in rows] == list(range(40))
    backends = {row[0] for row in rows}
    assert 1 < len(backends) <= MAX_CONNECTIONS
    trips.close()
    eventually(lambda: not store.execute("SELECT FROM pg_stat_activity WHERE pid = ANY(%s)", ([*backends],)).rowcount)
    eventually(lambda: set(threading.enumerate()) <= threads)


def recorders_backends(store, waiting="%"):
    query = """SELECT pid FROM pg_stat_activity WHERE application_name = 'nightschool-recorder'
               AND datname = current_database() AND coalesce(wait_event_type, '') LIKE %s"""
    store.execute("SELECT pg_stat_clear_snapshot()")
    return {row.pid for row in store.execute(query, (waiting,))}


def test_spend_does_not_wait_for_a_shipment_and_one_connection_is_left_idle(store, monkeypatch):
    monkeypatch.setattr(round_trips, "SPARE_SECONDS", 0.2)
    rec = Recorder("bot")
    with store.transaction():
        store.execute("LOCK nightschool.transitions")
        rec.record(ZEROS, "tool", ZEROS)
        eventually(lambda: recorders_backends(store, "Lock"))
        pay(rec, "t", 1)
        assert len(recorders_backends(store)) == 2
    assert rec.flush(30)
    eventually(lambda: len(recorders_backends(store)) == 1)


def test_a_steady_agent_opens_no_connection_for_each_reservation(store, monkeypatch):
    opened, connect = [], connection.connect
    monkeypatch.setattr(connection, "connect", lambda url: opened.append(1) or connect(url))
    rec = Recorder("bot")
    for number in range(50):
        pay(rec, number, 0.02, hold=0.01)  # An overrun ships at once, so it meets the next reservation.
    assert rec.flush(30)
    assert len(opened) <= 3


def test_callers_back_off_from_a_store_that_refuses_connections(home, monkeypatch):
    attempts, connect = [], connection.connect
    monkeypatch.setattr(connection, "connect", lambda url: attempts.append(1) or connect("not a url"))
    monkeypatch.setattr(round_trips, "_FIRST_PAUSE_SECONDS", 1)
    trips = RoundTrips(home)
    for _ in range(20):
        with pytest.raises(StoreUnavailable, match="cannot connect"):
            trips.query(BACKEND, (), 10)
    assert len(attempts) == 1
    monkeypatch.setattr(connection, "connect", connect)
    time.sleep(1)
    assert trips.query("SELECT 7", (), 10) == [(7,)]
    trips.close()


def test_pauses_double_up_to_a_limit_and_differ():
    for failures, longest in ((0, 0.25), (2, 1), (10_000, 5)):
        pauses = {round_trips.backoff(failures, 0.25, 5) for _ in range(50)}
        assert len(pauses) == 50
        assert longest / 2 <= min(pauses) < max(pauses) <= longest


def test_a_slow_query_ends_at_the_deadline_and_its_answer_reaches_nobody(trips):
    trips.query(BACKEND, (), 10)
    started = time.monotonic()
    with pytest.raises(StoreUnavailable, match="did not answer in time"):
        trips.query("SELECT pg_sleep(5)", (), 0.2)
    assert time.monotonic() - started < 2
    assert trips.query("SELECT 7", (), 10) == [(7,)]


def test_a_server_that_never_answers_ends_at_the_deadline(bare_home):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"postgresql://u@127.0.0.1:{listener.getsockname()[1]}/db"
        started = time.monotonic()
        with pytest.raises(StoreUnavailable, match="did not answer in time"):
            RoundTrips(replace(bare_home, outside_url=url)).query(BACKEND, (), 0.2)
        assert time.monotonic() - started < 2


def test_errors_name_the_cause_and_never_the_password(home, trips):
    with pytest.raises(StoreUnavailable, match="UndefinedFunction"):
        trips.query("SELECT nightschool.from_a_later_release()", (), 10)
    with pytest.raises(StoreUnavailable, match="cannot connect") as caught:
        RoundTrips(replace(home, outside_url="not a url, hunter2")).query(BACKEND, (), 10)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


def test_a_forked_child_leaves_its_parents_connection_alone(home):
    run_agent(
        f"""
        rec = Recorder("bot")
        ask = lambda: rec._link.round_trips.query("{BACKEND}", (), 10)
        before = ask()
        if not os.fork():
            sys.exit(ask() == before)
        assert os.wait()[1] == 0
        assert ask() == before
        """
    )


def test_a_connection_keeps_no_state_and_gives_up_on_a_silent_server(home, monkeypatch):
    with connection.connect(home.store_url()) as store:
        for number in range(10):
            store.execute("SELECT %s", (number,))
        assert store.execute("SELECT count(*) FROM pg_prepared_statements").fetchone() == (0,)
        monkeypatch.setattr(connection, "ANSWER_SECONDS", 0.1)
        with pytest.raises(connection.StoreError):
            store.execute("SELECT pg_sleep(5)")
        store.close()
