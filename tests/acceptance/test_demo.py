"""`nightschool demo`, and the home that it keeps."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from nightschool.deployments import postgres
from nightschool.deployments.store import opened
from nightschool.exceptions import NightschoolError
from nightschool.home import Home
from tests.harness import cli, count, invoke


def test_the_demo_learns_through_an_outage_and_keeps_a_home_with_past_days(tmp_path, bare_home):
    kept = Home(tmp_path / "kept")
    done = cli("demo", "--days", 4, "--keep", kept.root, env={"NIGHTSCHOOL_DATABASE_URL": "not to be used"})
    assert "Traceback" not in done.stderr
    assert 'The best: On the error "' in " ".join(done.stdout.split())
    assert len(re.findall(r"(?m)^Cycle o(?:n|ff) +[\d.]+% +\$[\d.]+", done.stdout)) == 2
    assert not postgres.postmaster(kept)
    assert not bare_home.root.exists()
    with opened(kept) as store:
        by_day = "SELECT count(DISTINCT task) FROM nightschool.turns GROUP BY (at AT TIME ZONE 'UTC')::date"
        assert store.execute(by_day).fetchall() == [(75,)] * 4
        assert count(store, "turns", "at > now()") == 0
        assert abs(store.execute("SELECT now()").fetchone().now - datetime.now(UTC)) < timedelta(minutes=1)


def test_the_demo_will_not_write_into_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(NightschoolError, match="is not empty"):
        invoke("demo", "--keep", tmp_path)
