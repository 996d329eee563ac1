from benchmarks import pages, results
from benchmarks.catalog import BENCHMARKS
from benchmarks.harness import ROOT, Figure


def test_the_docs_show_the_latest_result_of_every_benchmark():
    latest = results.load()
    assert list(latest) == list(BENCHMARKS)
    for path, text in pages.rendered(latest).items():
        assert path.read_text("utf-8") == text


def test_a_missed_target_is_shown_as_missed_and_listed_first():
    figures = [Figure("slow", 61, "a | b", at_most=50), Figure("quick", 8, "", at_most=50), Figure("less", -1, "")]
    latest = results.load() | {"ship": results.Result(figures, 1, "a machine")}
    page = pages.rendered(latest)[ROOT / "docs" / "benchmarks.md"]
    assert "| slow | 61 | ≤ 50: **missed** | a \\| b |\n| quick | 8 | ≤ 50: met |  |\n| less | -1 |  |  |" in page
    assert page.index("- [ship](#ship): slow") < page.index("### ")
    assert "(#ship): quick" not in page
