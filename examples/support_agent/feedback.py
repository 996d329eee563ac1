"""Stands in for a help desk's webhook. It needs only a ticket's id to say how that ticket really went."""

import json
import sys

from nightschool import Recorder

with Recorder("help-desk", project="shop") as rec:
    for ticket, satisfied in json.load(sys.stdin).items():
        rec.outcome(ticket, success=satisfied)
