"""A real browser."""

import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import sync_playwright

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
)


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no chromium on PATH")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=QUIET.split())) as browser,
    ):
        yield browser
