import pytest

from tests.store.driver import new_driver


@pytest.fixture(scope="session")
def shared_driver():
    with new_driver() as driver:
        yield driver


@pytest.fixture
def store(shared_driver):
    """The driver of an empty store."""
    shared_driver.reset()
    return shared_driver
