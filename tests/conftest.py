import os
from pathlib import Path

import pytest
from hypothesis import settings

import wum
from support import require_program

# Every kernel runs with bounds checks, also in subprocesses. Numba's cache key ignores that
# setting, so the checked code needs a directory of its own.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[1] / ".numba_cache")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def tmp_cwd(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def workspace(tmp_cwd):
    with wum.Workspace(analyses=[]) as open_workspace:
        yield open_workspace


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium_path = require_program("chromium")
    with sync_playwright() as playwright:
        offline_flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium_path, args=offline_flags)
