import functools
import os
import shutil
from unittest.mock import patch

import pytest
from django.db import connections

from openclaw_gateway.environment import build_database_config

from .support.databases import create_migrated_database, get_sqlite_template, write_secret_key
from .support.gateway import Gateway
from .support.scheduling import group_tests
from .support.services import Postgres, Redis, require_dependency


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="run on PostgreSQL with Redis instead of SQLite")


def pytest_configure():
    Gateway.is_forking_enabled = True


def pytest_collection_modifyitems(config, items):
    if config.getoption("loadgroup", False):
        group_tests(items)


@pytest.fixture(scope="session")
def postgres():
    """For the tests that never stop it."""
    require_dependency(Postgres.is_available(), "PostgreSQL is not installed")
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    """For the tests that never stop it."""
    require_dependency(Redis.is_available(), "Redis is not installed")
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def create_cluster_installation(tmp_path_factory, postgres, redis):
    """As `create_installation`, and always on PostgreSQL with Redis."""
    get_template = functools.cache(lambda: create_migrated_database(postgres).rpartition("/")[2])

    def create_store(migrated=True):
        url = postgres.create_database(get_template()) if migrated else postgres.create_database()
        data_directory = tmp_path_factory.mktemp("gateway")
        if migrated:
            write_secret_key(data_directory)
        return data_directory, {"DATABASE_URL": url, "REDIS_URL": redis.create_database()}

    return create_store


@pytest.fixture(scope="session")
def create_sqlite_installation(tmp_path_factory):
    """As `create_installation`, and always on SQLite."""

    def create_store(migrated=True):
        data_directory = tmp_path_factory.mktemp("gateway")
        if migrated:
            shutil.copy(get_sqlite_template(), data_directory / "gateway.sqlite3")
            write_secret_key(data_directory)
        return data_directory, {}

    return create_store


@pytest.fixture(scope="session")
def create_installation(request):
    """A function that returns the (data directory, environment) of an installation that has never served.

    With `migrated=False` its database has no tables.
    """
    cluster = request.config.getoption("cluster")
    return request.getfixturevalue("create_cluster_installation" if cluster else "create_sqlite_installation")


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request):
    """With --cluster, the code that runs inside the test process is on PostgreSQL too."""
    if request.config.getoption("cluster"):
        data_directory, environment = request.getfixturevalue("create_cluster_installation")()
        with patch.dict(os.environ, environment):
            connections.settings["default"].update(build_database_config(data_directory))
        del connections["default"]


@pytest.fixture(scope="session")
def django_db_keepdb(request):
    """The whole server is deleted afterwards. It would refuse to drop a database with idle connections."""
    return request.config.getoption("cluster")


@pytest.fixture
def make_gateway(create_installation, create_sqlite_installation):
    """A function that starts a gateway, which is killed after the test.

    `replica_of` makes it a replica of another gateway. With `start=False` it is not started, and its database
    has no tables unless `migrated` is true. `DATABASE_URL=""` selects SQLite even with --cluster.
    """
    gateways = []

    def create_gateway(replica_of=None, start=True, migrated=False, **environment):
        create = create_sqlite_installation if environment.get("DATABASE_URL") == "" else create_installation
        data_directory, shared = (
            (replica_of.data_directory, replica_of.environment) if replica_of else create(start or migrated)
        )
        gateways.append(Gateway(data_directory, **shared | environment))
        return gateways[-1].start() if start else gateways[-1]

    yield create_gateway
    for gateway in gateways:
        gateway.kill()


@pytest.fixture(scope="session")
def gateway(create_installation):
    """One gateway for the tests that neither stop nor reconfigure it. Its default agent is `scripted`."""
    data_directory, environment = create_installation()
    with Gateway(data_directory, **environment) as running:
        running.add_scripted_agent("--default")
        yield running


@pytest.fixture(scope="session")
def peer(gateway):
    with gateway.add_peer() as client:
        yield client
