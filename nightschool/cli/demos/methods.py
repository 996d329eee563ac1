"""The demo's scene about methods: a fix is mined in one project, promoted, and offered in another."""

import os
from collections.abc import Callable
from contextlib import suppress

import click

from nightschool import Recorder
from nightschool.exceptions import NightschoolError
from nightschool.home import Home
from nightschool.models import methods
from nightschool.models.advice import Decision
from nightschool.models.store import connect
from nightschool.tasks.method_learning import act

_SOURCE, _OTHER = "catalogue", "newsletter"
_FILES = {"feed-1": "Café", "feed-2": "Crème", "feed-3": "Pâté"}
_FIXES = ("decode the file as Latin-1", "decode this file as latin-1 instead", "Decode the file using Latin-1")
_QUERY = "a subscriber file raises UnicodeDecodeError: the utf-8 codec can't decode a byte"


def by_day(home: Home) -> None:
    # The demo downloads nothing. It uses the embedding model only if this machine has it already.
    os.environ["HF_HUB_OFFLINE"] = "1"
    with Recorder("feed-reader", project=_SOURCE) as rec:
        for (feed, name), fix in zip(_FILES.items(), _FIXES, strict=True):
            data = f"{name} 250 g".encode("latin-1")
            _attempt(rec, feed, "read the file as UTF-8", data, bytes.decode)
            _attempt(rec, feed, fix, data, lambda raw: raw.decode("latin-1"))
        rec.flush(30)


def by_morning(home: Home) -> None:
    with connect(home) as store:
        if not (mined := methods.listed(store, _SOURCE, ["thriving"])):
            raise NightschoolError("the cycle mined no fix")
        click.echo(f"\nA fix mined in project {_SOURCE!r} from {mined[0].tasks} tasks: {mined[0].text}")
        outcome = act(store, "approve", _SOURCE, mined[0].id, Decision("demo", "the text holds nothing private"))
        click.echo(f"Mined text is shared only after an operator's `methods approve`: {outcome}")
    with Recorder("list-importer", project=_OTHER) as rec:
        rec.refresh(30)
        with rec.task("import-subscribers") as task:
            if not (offer := task.methods(_QUERY, timeout=30)):
                raise NightschoolError("the promoted fix was not offered")
        click.echo(f"In project {_OTHER!r}, a task asks about {_QUERY!r}, and is offered:\n{offer.render()}")


def _attempt(rec: Recorder, feed: str, approach: str, data: bytes, read: Callable[[bytes], str]) -> None:
    with suppress(UnicodeDecodeError), rec.task(feed, approach=approach) as task:
        read(data)
        task.finish(success=True)
