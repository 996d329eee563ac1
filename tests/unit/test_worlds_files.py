"""World files, and the commands that read them."""

import json
import time

import pytest
from click.testing import CliRunner

from nightschool.cli.root import root
from nightschool.worlds import RuleParseError, WorldError, load_world_from_yaml
from nightschool.worlds.files import MAX_BYTES
from tests.harness import ROOT, cli, invoke

REFUND = ROOT / "examples/worlds/refund.yaml"
GOOD = """\
transitions:
  - name: Go
    entity_type: T
    from_state: No
    to_state: 1.0
constraints:
  - name: G
    applies_to: Go
    rule: n < 5
"""
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}x]\n" for n in range(12))


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "shop.yaml").write_bytes(text.encode(encoding))
        return path

    return write


def test_states_stay_as_written(file):
    transition = load_world_from_yaml(file(GOOD)).transitions["Go"]
    assert (transition.from_state, transition.to_state) == ("No", "1.0")


def test_anchors_and_merges_work(file):
    text = "transitions:\n- &t {name: Go, entity_type: T, from_state: On, to_state: Off}\n- {<<: *t, name: Too}\n"
    assert load_world_from_yaml(file(text + "constraints:\n")).transitions["Too"].from_state == "On"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD.replace("applies_to: Go", "applies_to: Og"), r"line 8: constraints\[0\].applies_to: there is no trans"),
        (GOOD.replace("to_state", "to_sate"), r"line 5: transitions\[0\].to_sate: unknown key"),
        (GOOD.replace("    entity_type: T\n", ""), r"line 2: transitions\[0\].entity_type: this field is required"),
        (GOOD.replace("constraints", "constrains"), "line 6: constrains: unknown key"),
        (GOOD + "  - {name: G, applies_to: Go, rule: n > 1}", r"line 10: constraints\[1\].name: duplicate name"),
        (GOOD + "    rule: n > 1", "line 10: duplicate key 'rule'"),
        (GOOD + "    on_violation: allow", "line 10: .*on_violation: must be DENY or ESCALATE"),
        (GOOD.replace("n < 5", "n < 5 days"), r"line 9: constraints\[0\].rule: cannot parse"),
        (GOOD.replace("n < 5", "!!python/name:os.getcwd"), "line 9: the tag"),
        (GOOD + "---\n" + GOOD, "line 11: a world file holds one YAML document"),
        ("transitions: &a [*a]", "line 1: no finished anchor"),
        ("transitions: [\n}", "line 2: not valid YAML"),
        (GOOD.replace("    rule", "\trule"), "line 9: .*not tabs"),
        ("# nothing", "line 1: the file is empty"),
        ("- a", "line 1: the file: expected a mapping"),
    ],
)
def test_an_error_names_the_field_and_its_line(file, text, message):
    with pytest.raises(RuleParseError if "cannot parse" in message else WorldError, match=message):
        load_world_from_yaml(file(text))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (GOOD + "#" * MAX_BYTES, "2 MiB"),
        ("[" * 17 + "x" + "]" * 17, "16 levels"),
        ("[" * 500_000, "16 levels"),
        ("- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(50)), "16 levels"),
        (BOMB, "150,000, counting what aliases"),
        ("- &a x\n" + "- *a\n" * 1_001, "1,000"),
    ],
    ids=["size", "depth", "brackets", "depth by alias", "expansion", "aliases"],
)
def test_a_file_past_a_limit_is_refused_at_once(file, text, limit):
    path, started = file(text), time.process_time()
    with pytest.raises(WorldError, match=f"limit of {limit}"):
        load_world_from_yaml(path)
    assert time.process_time() - started < 1


def test_validate_counts_warns_and_fails(file):
    counts = '{"valid": true, "world": "Refunds", "entities": 0, "transitions": 3, "constraints": 3}\n'
    assert invoke("world", "validate", REFUND) == counts
    stray = GOOD.replace("constraints:", "  - {name: On, entity_type: T, from_state: Typo, to_state: No}\nconstraints:")
    done = CliRunner().invoke(root, ["world", "validate", str(file(stray))])
    assert json.loads(done.stdout)["world"] == "shop"
    assert done.stderr == "warning: T state 'Typo' is unreachable from 'No'\n"
    done = cli("world", "validate", file(GOOD + "# é", "latin-1"), code=1)
    assert "line 10: not UTF-8" in done.stderr


def test_schemas(tmp_path):
    invoke("world", "schema", "--all", "--out", tmp_path / "new")
    world, verdict = (json.loads((tmp_path / f"new/{name}.schema.json").read_text()) for name in ("world", "verdict"))
    assert world == json.loads(invoke("world", "schema"))
    assert verdict == json.loads(invoke("world", "schema", "--verdict"))
    assert world["required"] == ["transitions"]
    assert "audit_ref" in verdict["properties"]


def test_the_diagram_keeps_names_as_text(file):
    assert invoke("world", "diagram", file(GOOD.replace("No", """'<b>"x'"""))).splitlines() == [
        "stateDiagram-v2",
        '    state "T" as t0 {',
        '        state "#60;b#62;#34;x" as t0s0',
        '        state "1.0" as t0s1',
        "        t0s0 --> t0s1: Go [G]",
        "    }",
    ]
