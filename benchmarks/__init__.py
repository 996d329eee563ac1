"""Nightschool beside its peers. Run `uv run python -m benchmarks`; docs/benchmarks.md has the method."""
