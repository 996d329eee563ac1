from collections import Counter

import bm25s
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightschool.planning.code import vocabulary
from nightschool.planning.code.postings import Postings

words = st.lists(st.sampled_from([0, 1, 2, 7, 2**31, 2**32 - 1]), min_size=1, max_size=12)


@given(st.lists(st.tuples(words, st.integers(0, 2)), min_size=1, max_size=8), words)
def test_scores_are_those_of_bm25s_on_the_visible_documents_alone(documents, query):
    """Each document is seen 0, 1 or 2 times."""
    documents.append(([1], 1))
    postings = Postings()
    for terms, copies in documents:
        postings.add(Counter(terms))
        if copies:
            postings.merge()
    copies = np.array([copies for _, copies in documents])
    seen = np.repeat(np.arange(len(documents)), copies)
    peer = bm25s.BM25()
    peer.index([list(map(str, documents[number][0])) for number in seen], show_progress=False)
    expected = pytest.approx(peer.get_scores(list(map(str, query))), rel=1e-5)
    assert postings.bm25(Counter(query), seen) == expected
    postings.keep(copies > 0)
    assert postings.bm25(Counter(query), np.unique(seen, return_inverse=True)[1]) == expected


@given(st.binary(), st.text())
def test_any_bytes_and_any_text_give_terms_that_fit_a_posting(data, text):
    for counts in (*vocabulary.of_file(data), *vocabulary.of_path(text), vocabulary.of_text(text)):
        assert all(0 <= term < 2**32 and count > 0 for term, count in counts.items())


def test_styles_of_name_match_and_sign_offs_do_not_count():
    assert vocabulary.of_text("RetryPolicy\n\nSigned-off-by: Ada") == vocabulary.of_text("retry_policies")
    paths = ("src/parcel.py", "tests/test_parcel.py", "parcel/__init__.py", "parcel_test.go", "ParcelTest.java")
    assert len({vocabulary.kin(path)[1] for path in paths}) == 1
