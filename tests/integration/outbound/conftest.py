import pytest

from tests.e2e.outbound.servers import Stub


@pytest.fixture
def stub():
    with Stub() as server:
        yield server
