"""Seeded simulations of the sequential test. The large ones are in benchmarks/prompts.py."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightschool.learning.sequential import FUTILITY, Rules, Samples, decide


def ending(arms, scores, rules):
    for standing in Samples(arms, scores).standings(range(20, len(arms) + 1, 20)):
        if (verdict := decide(standing, standing, rules)).is_final:
            return verdict.outcome
    return None


def share_promoted(draw, tests=600, tasks=1_200, **rules):
    chance = np.random.default_rng(0)
    splits = (chance.random(tasks) < 0.5 for _ in range(tests))
    return np.mean([ending(arms, draw(chance, arms), Rules(**rules)) == "better" for arms in splits])


@pytest.mark.parametrize(
    "draw",
    [
        pytest.param(lambda chance, arms: chance.random(len(arms)) < 0.5, id="even"),
        pytest.param(lambda chance, arms: chance.random(len(arms)) < 0.97, id="rare failures"),
        pytest.param(lambda chance, arms: chance.random(len(arms)) < np.linspace(0.1, 0.9, len(arms)), id="drift"),
        pytest.param(lambda chance, arms: chance.lognormal(3, 1, len(arms)), id="skewed scores above 1"),
        pytest.param(lambda chance, arms: np.where(arms, chance.random(len(arms)) < 0.9, 0.9), id="equal means only"),
    ],
)
def test_a_variant_that_is_no_better_is_rarely_promoted(draw):
    assert share_promoted(draw) <= 0.05


def test_a_real_lift_is_found_on_any_scale():
    assert share_promoted(lambda chance, arms: chance.random(len(arms)) < 0.5 + 0.1 * arms, 100, 2_000) >= 0.9
    assert share_promoted(lambda chance, arms: chance.normal(0.7 + 0.05 * arms, 0.1), 50) == 1
    assert share_promoted(lambda chance, arms: chance.normal(70 + 5 * arms, 10), 50) == 1


def test_futility_ends_most_useless_tests_early_and_costs_few_wins():
    def endings(lift):
        chance = np.random.default_rng(3)
        splits = (chance.random(2_400) < 0.5 for _ in range(60))
        return [ending(arms, chance.random(2_400) < 0.5 + lift * arms, Rules(futility=FUTILITY)) for arms in splits]

    assert endings(0).count("no_difference") >= 36
    assert endings(0.1).count("better") >= 55


def test_the_interval_covers_the_lift_and_agrees_with_the_test():
    chance, covered = np.random.default_rng(1), 0
    for _ in range(60):
        arms = chance.random(600) < 0.5
        samples = Samples(arms, chance.random(600) < 0.5 + 0.1 * arms)
        low, high = samples.interval(0.05)
        covered += low <= 0.1 <= high
        assert high - low < 0.3
        assert (low > 0) == (samples.standing().log_better >= np.log(20))
    assert covered >= 54


@given(st.lists(st.tuples(st.booleans(), st.none() | st.floats(allow_nan=False)), max_size=60), st.integers(0, 60))
def test_a_look_is_finite_and_ignores_later_samples(rows, look):
    arms, scores, look = [arm for arm, _ in rows], [score for _, score in rows], min(look, len(rows))
    earlier = Samples(arms[:look], scores[:look])
    assert Samples(arms, scores).standings([look]) == [earlier.standing()]
    assert np.isfinite([*earlier.standing()[2:], *earlier.interval(0.05)]).all()


def standing_of(control, variant):
    """Arms as (successes, failures, missing), shuffled together."""
    rows = [
        (arm, score)
        for arm, counts in enumerate((control, variant))
        for score, count in zip((1, 0, np.nan), counts, strict=True)
        for _ in range(count)
    ]
    return Samples(*np.random.default_rng(2).permutation(rows).T).standing()


@pytest.mark.parametrize(
    ("control", "variant", "outcome", "reason"),
    [
        ((0, 19, 0), (19, 0, 0), "wait", "19 of the 20"),
        ((0, 20, 0), (20, 0, 0), "better", "better"),
        ((19, 0, 0), (0, 19, 0), "wait", "19 of the 20"),
        ((20, 0, 0), (0, 20, 0), "worse", "harm"),
        ((1500, 1500, 0), (1500, 1500, 0), "no_difference", "maximum size"),
        ((50, 50, 0), (0, 0, 0), "blocked", "an arm is empty"),
        ((0, 0, 50), (0, 0, 50), "blocked", "both arms are empty"),
        ((50, 50, 0), (280, 20, 0), "blocked", "lopsided"),
        ((150, 150, 0), (150, 30, 120), "blocked", "0.0% in control and 40.0% in the variant"),
        ((2000, 2000, 0), (2000, 400, 1600), "invalid", "missing more"),
    ],
)
def test_verdicts(control, variant, outcome, reason):
    standing = standing_of(control, variant)
    verdict = decide(standing, standing, Rules())
    assert verdict.outcome == outcome
    assert reason in verdict.reason


def test_young_outcomes_can_only_stop_a_variant():
    level, winning = standing_of((50, 50, 0), (50, 50, 0)), standing_of((50, 150, 0), (150, 50, 0))
    assert decide(level, winning, Rules()).outcome == "wait"
    assert decide(level, standing_of((150, 50, 0), (50, 150, 0)), Rules()).outcome == "worse"
