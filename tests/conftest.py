import secrets
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.fleet import Fleet

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_fleet():
    """Two gateways and two workers, for tests that break nothing."""
    with Fleet(default_agent="plain", retry_base_seconds=0.02) as fleet:
        yield fleet.up(gateways=2, workers=2)


@pytest.fixture
def fleet(shared_fleet):
    """The shared fleet, whose model must refuse nothing during the test."""
    shared_fleet.model.requests.clear()
    logged = {node: len(node.log) for node in shared_fleet.gateways + shared_fleet.workers}
    yield shared_fleet
    for node, length in logged.items():
        print(node.log[length:][-1500:], end="")
    assert shared_fleet.model.refusals == []


@pytest.fixture
def model(fleet):
    return fleet.model


@pytest.fixture
def api(fleet):
    """A backend of a new tenant, at the first gateway."""
    with fleet.api() as api:
        yield api


@pytest.fixture
def other_gateway(fleet, api):
    """The same backend at the second gateway."""
    with api.at(fleet.gateways[1]) as other:
        yield other


@pytest.fixture
def tag():
    """A prompt, label or thread id that no other test has."""
    return secrets.token_hex(6)


@pytest.fixture
def own_fleet():
    """Makes fleets for one test: `own_fleet(*redis_options, **settings).up()`."""
    with ExitStack() as stack:
        yield lambda *options, **settings: stack.enter_context(Fleet(*options, **settings))
