"""One real Postgres for the whole suite, with a fresh database and home for each test that asks."""

import os
import uuid
from dataclasses import replace

import pytest
from hypothesis import settings

from nightschool.deployments import postgres
from nightschool.home import Home
from nightschool.models import schema
from nightschool.models.store import connect
from nightschool.recorder import link
from nightschool.recorder.containment import warn_once
from tests.harness import DATA, Service

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("NIGHTSCHOOL_", "AITHER_"))]:
    if name != "NIGHTSCHOOL_TEST_DATA":
        del os.environ[name]
os.environ["NIGHTSCHOOL_STRICT"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "service" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("service"))


@pytest.fixture(autouse=True)
def bare_home(tmp_path, monkeypatch):
    """A home with no store running. No test can touch the real one."""
    monkeypatch.setenv("NIGHTSCHOOL_HOME", str(tmp_path / "home"))
    warn_once.cache_clear()
    yield Home.from_environment()
    _close_links()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("cluster"))
    with postgres.lease(home):
        with connect(home) as admin:
            admin.execute("CREATE DATABASE migrated")
        with connect(_in_database(home, "migrated")) as template:
            schema.migrate(template)
        yield home


@pytest.fixture
def new_database(cluster):
    """Makes databases, and returns their URLs."""
    names = []

    def create(template="migrated"):
        names.append(f"test_{uuid.uuid4().hex}")
        admin.execute(f"CREATE DATABASE {names[-1]} TEMPLATE {template}")
        return _in_database(cluster, names[-1]).outside_url

    with connect(cluster) as admin:
        yield create
        _close_links()
        for name in names:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def home(new_database, monkeypatch):
    """A home whose NIGHTSCHOOL_DATABASE_URL names an empty, migrated store."""
    monkeypatch.setenv("NIGHTSCHOOL_DATABASE_URL", new_database())
    return Home.from_environment()


@pytest.fixture
def store(home):
    with connect(home) as connection:
        yield connection


@pytest.fixture(scope="session")
def shared_service(tmp_path_factory):
    service = Service(Home(tmp_path_factory.mktemp("service")))
    try:
        service.up()
        service.stop_schedules()
        yield service
    finally:
        service.cli("down")


@pytest.fixture
def service(shared_service, monkeypatch):
    """A running `nightschool up`, shared by the suite: keep to a project of your own in it."""
    monkeypatch.setenv("NIGHTSCHOOL_HOME", str(shared_service.home.root))
    return shared_service


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("the public data is not here; set NIGHTSCHOOL_TEST_DATA to its folder")
    return DATA


def _in_database(home, name):
    return replace(home, outside_url=home.store_url().replace("///postgres?", f"///{name}?"))


def _close_links():
    while link._links:
        _, one = link._links.popitem()
        if not one.close(2).result():
            for writer in one._writers.values():
                writer.start_afresh()
            one.shelf.current.clear()
            one.close(0.1).result()
