"""Flows that review, try, approve and watch steering."""

from typing import Any

from prefect import Flow

from nightschool.flows.report import Report

FLOWS: list[Flow[..., Any]] = []


def cycle_step(report: Report, project: str | None, agent: str | None, force: bool) -> None:
    pass


def catch_up_step(report: Report, project: str | None) -> None:
    pass
