"""The benchmark command."""

import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import click

from benchmarks import pages, results
from benchmarks.catalog import BENCHMARKS


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)), metavar="[NAME]...")
@click.option("--check", is_flag=True, help="Write nothing.")
def main(names: tuple[str, ...], check: bool) -> None:
    """Run the named benchmarks, or all, and write their figures into the docs. Exit with 1 if a target is missed."""
    names, failed = names or tuple(BENCHMARKS), []
    for number, name in enumerate(names, start=1):
        click.secho(f"[{number}/{len(names)}] {name}", bold=True, err=True)
        try:
            # In a process of its own, so that no benchmark inherits another's heap, threads or environment.
            with ProcessPoolExecutor(1, get_context("fork")) as process:
                result = process.submit(results.measure, name).result()
        except Exception:
            traceback.print_exc()
            failed.append(f"{name} (it did not finish)")
            continue
        if not all(figure.met for figure in result.figures):
            failed.append(name)
        if not check:
            results.save(name, result)
            for path, text in pages.rendered(results.load()).items():
                path.write_text(text, "utf-8")
    if failed:
        sys.exit(f"Missed: {', '.join(failed)}")


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
