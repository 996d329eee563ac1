"""The rule language."""

import operator
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightschool.worlds import Constraint, Entity, RuleParseError, Transition, WorldModel, compile_rule

FACTS = {
    "n": 5,
    "limit": 7,
    "tenth": 0.1,
    "price": Decimal("0.1"),
    "flag": True,
    "status": "none",
    "stage": "in review",
    "country": "IN",
    "domain": "example.com",
    "day": "2025-03-01",
    "state": "CA",
    "tags": ["a", "b"],
    "address": {"city": "Oslo"},
    "customer_id": "ana",
    "orphan": "nobody",
    "empty": None,
    "nan": float("nan"),
}
SIGNS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def result(rule):
    world = WorldModel(
        entities=[
            Entity(id="e", type="T", state="A", attributes=FACTS),
            Entity(id="ana", type="Customer", state="Active", attributes={"credit": 9, "state": "NY", "order": "e"}),
        ],
        transitions=[Transition(name="Go", entity_type="T", from_state="A", to_state="B")],
        constraints=[Constraint(name="G", applies_to="Go", rule=rule)],
    )
    return world.propose(entity_id="e", transition="Go", params={"amount": 3, "payer": "ana"}).guard_result[0]


@pytest.mark.parametrize(
    "rule",
    [
        *("n<=5", " n  ==  5.0 ", "n > -1e3", "n <= limit", "flag == TRUE", "status == none", "status != 'limit'"),
        *("stage == in review", "country == IN", "domain == example.com", "day < 2025-04-01", "state == CA"),
        *("self.state == A", "address.city == Oslo", "customer.state == Active", "customer.order.n == 5"),
        *("params.amount + n * 2 - 4 == customer.credit", "params.payer.credit > n", "params.payer == customer.id"),
        *("tenth + tenth + tenth <= 0.3", "price == 0.1", "price in [0.1]", "status in [none, 'x y']", "'a' in tags"),
        *("n not in []", "not n > 5 AND flag == true", "n == 5 or n == 0 and n == 1", "n == 5 or absent == 1"),
    ],
)
def test_a_rule_that_holds_and_its_negation(rule):
    assert result(rule).passed
    assert not result(f"not ({rule})").passed


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("absent != 1", "`absent` is missing"),
        ("not absent == 1", "`absent` is missing"),
        ("n <= absent", "`absent` is missing"),
        ("params.absent != x", "`params.absent` is missing"),
        ("orphan.state != Banned", "`orphan` is not the id of an entity"),
        ("status != 5", "cannot compare text with a number"),
        ("flag == 1", "cannot compare true or false with a number"),
        ("flag > false", "cannot compare"),
        ("empty != none", "met null"),
        ("nan != 1", "not finite"),
        ("n not in [a, b]", "looks for a number"),
        ("'no' in status", "needs a list"),
        ("status * 3 != 1", "needs numbers"),
    ],
)
def test_a_rule_with_no_answer_fails_and_says_why(rule, reason):
    assert not result(rule).passed
    assert reason in result(rule).reason


@pytest.mark.parametrize(
    "rule",
    [
        *("", "n", "n =", "n = 5", "n ==", "n === 5", "n <= 7 days", "n <= 7days", "n < 1 < 2", "n <= limit-1"),
        *("n == 1 && m == 2", "s == a || s == b", "s == 'open", "(n == 1", "n == 1)", "n in [1", "n == 1 and"),
        *("n < 1e999", "__import__('os') == 1", "s == a; t", "(" * 500, "not " * 400 + "n == 1", "n" * 3000),
        "n" + " + 1" * 400 + " > 0",
    ],
    ids=lambda rule: rule[:30],
)
def test_a_rule_must_parse_whole(rule):
    with pytest.raises(RuleParseError):
        compile_rule(rule)


def _compared(name, sign, number):
    return f"{name} {sign} {number!r}", lambda facts: getattr(operator, SIGNS[sign])(facts[name], number)


def _joined(left, word, right):
    join = all if word == "and" else any
    return f"({left[0]}) {word} ({right[0]})", lambda facts: join([left[1](facts), right[1](facts)])


def _negated(inner):
    return f"not ({inner[0]})", lambda facts: not inner[1](facts)


numbers = st.integers(-3, 3) | st.floats(-1e9, 1e9)
rules = st.recursive(
    st.builds(_compared, st.sampled_from("ab"), st.sampled_from(list(SIGNS)), numbers),
    lambda inner: st.builds(_joined, inner, st.sampled_from(["and", "or"]), inner) | st.builds(_negated, inner),
    max_leaves=5,
)


@given(rules, st.fixed_dictionaries({"a": numbers, "b": numbers}))
def test_a_rule_means_what_python_would(rule, facts):
    text, meaning = rule
    assert compile_rule(text)(Entity(id="e", type="T", state="A", attributes=facts)) is meaning(facts)


@given(rules, st.sampled_from([")", " 7", " and", " == 1", " && a > 1", " '"]))
def test_nothing_may_trail_a_rule(rule, tail):
    with pytest.raises(RuleParseError):
        compile_rule(rule[0] + tail)


@given(st.text() | st.lists(st.sampled_from([*"n()[],+*'<", "==", "in", "not", "or", "1", "a.b"])).map(" ".join))
def test_any_text_is_refused_or_gets_a_verdict(text):
    with suppress(RuleParseError):
        guard = result(compile_rule(text).text)
        assert guard.passed or guard.reason
