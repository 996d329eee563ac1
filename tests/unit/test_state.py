from hypothesis import given
from hypothesis import strategies as st

from nightschool import Recorder
from nightschool.formats.state import DIMENSIONS


def test_observe_scales_raw_values_in_the_fixed_order():
    raw = {
        "success": True,
        "novelty": 0,
        "depth": 4,
        "recall": 0.3,
        "tokens": 5e4,
        "latency": 3,
        "errors": 0.25,
        "tools": 1,
    }
    assert Recorder("bot").observe(raw) == [0.05, 0.25, 0.1, 0.5, 0.3, 0.2, 0.0, 1.0]


@given(st.dictionaries(st.sampled_from(DIMENSIONS), st.floats() | st.integers() | st.text() | st.none()) | st.none())
def test_observe_always_gives_eight_values_in_range(raw):
    state = Recorder("bot", mode="off").observe(raw)
    assert len(state) == 8
    assert all(0 <= value <= 1 for value in state)
