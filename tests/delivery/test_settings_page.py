"""docs/settings.md has every key of the settings classes and no other, with its real default and range."""

import re
import tomllib

from nightschool.models.settings import Settings
from tests.delivery.pages import Page, code_in, text_of
from tests.harness import ROOT

SCHEMA = Settings.model_json_schema()
BOUNDS = {"minimum": "{:,.10g}", "exclusiveMinimum": "over {:,.10g}", "maximum": "{:,.10g}"}


def keys(schema, prefix=""):
    """Each key with its JSON Schema. NAME stands for a key that the user chooses."""
    if "$ref" in schema:
        for name, field in SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]]["properties"].items():
            yield from keys(field, f"{prefix}.{name}")
    elif "$ref" in schema.get("additionalProperties", {}):
        yield from keys(schema["additionalProperties"], f"{prefix}.NAME")
    else:
        yield prefix, schema | schema.get("anyOf", [{}])[0]


REAL = {key: field for section, schema in SCHEMA["properties"].items() for key, field in keys(schema, section)}
ROWS = [
    (f"{heading.strip('[]')}.{key}", row)
    for heading, rows in Page(ROOT / "docs" / "settings.md").tables()
    for row in rows
    if "Key" in row
    for key in code_in(row["Key"])
]


def test_every_key_stands_once():
    assert sorted(key for key, _ in ROWS) == sorted(REAL)


def test_the_defaults_are_the_real_ones():
    """A key with no default has words in that column, and no code."""
    stated = {key: [tomllib.loads(f"x = {code}")["x"] for code in code_in(row["Default"])] for key, row in ROWS}
    assert stated == {key: [] if one.get("default") is None else [one["default"]] for key, one in REAL.items()}


def test_the_ranges_are_the_real_ones():
    def bounds(field):
        return [form.format(field[name]) for name, form in BOUNDS.items() if name in field]

    real = {key: bounds(field) for key, field in REAL.items() if bounds(field)}
    stated = {key: re.findall(r"(?:over )?-?\d[\d,.]*", text_of(row["Range"])) for key, row in ROWS if key in real}
    assert stated == real
