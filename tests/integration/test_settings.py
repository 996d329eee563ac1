import json
import re

import pytest
from click.testing import CliRunner

from nightschool.cli.root import root
from nightschool.exceptions import NightschoolError
from nightschool.models import settings
from tests.harness import invoke

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def apply(tmp_path):
    def write_and_apply(text, encoding="utf-8"):
        (tmp_path / "nightschool.toml").write_bytes(text.encode(encoding))
        return invoke("config", "apply", tmp_path / "nightschool.toml")

    return write_and_apply


def test_apply_says_what_changed_and_show_prints_a_file_that_changes_nothing(apply):
    text = '[schedules]\r\n\r\ntimezone = "asia/tokyo"\r\n[world_model.agents."team/bot"]\r\ngoal = {latency = -1}\r\n'
    assert apply(text, "utf-8-sig").splitlines() == [
        "Changed schedules.timezone: 'UTC' -> 'Asia/Tokyo'",
        """Changed world_model.agents."team/bot".goal.latency: 'unset' -> -1.0""",
    ]
    assert apply(invoke("config", "show")) == "No setting changed.\n"


def test_apply_warns_of_a_backend_that_may_be_misspelt(tmp_path):
    (file := tmp_path / "nightschool.toml").write_text(
        '[world_model]\nbackend = "tabluar"\nagents = {a.backend = "Fleet", b.backend = "flet", c = {}}'
    )
    result = CliRunner().invoke(root, ["config", "apply", str(file)])
    assert result.exit_code == 0
    assert re.findall(r"warning: the backend '(\w+)'", result.stderr) == ["tabluar", "flet"]


def test_with_no_file_the_stored_settings_stay_under_awdks_variables(apply, store, monkeypatch):
    apply("[world_model]\nwarm_min = 10")
    monkeypatch.setenv("AITHER_AGENT_WM_TRAIN_EVERY", "7")
    assert settings.apply(store, None) == ["world_model.train_every: 25 -> 7"]
    assert json.loads(invoke("config", "show", "--json"))["world_model"]["warm_min"] == 10


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[world_model]\nwarm_mn = 5", "world_model.warm_mn is not a setting"),
        ("[world_model]\ntrain_every = 0", "world_model.train_every: .* greater than or equal to 1"),
        ("[world_model]\nwarm_min = 500", "must not be above trained_min"),
        ("[world_model.goal]\nsucess = 1", "'sucess' is not a state dimension"),
        ('[schedules]\ncycle = "at three"', "schedules.cycle: 'at three' is not a cron schedule"),
        ('[schedules]\ntimezone = "Mars/Base"', "is not a time zone"),
        ("[schedules", "is not valid TOML"),
    ],
)
def test_a_bad_setting_is_refused_by_name_and_nothing_changes(apply, store, text, cause):
    apply("[world_model]\nwarm_min = 10")
    with pytest.raises(NightschoolError, match=cause):
        apply(text)
    assert settings.load(store).world_model.warm_min == 10
