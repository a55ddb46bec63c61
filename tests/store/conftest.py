import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from regie.local_redis import LocalRedis

from tests.store.driver import Driver


@pytest.fixture(scope="session")
def shared_driver():
    with tempfile.TemporaryDirectory(prefix="regie-") as folder:  # Short enough for a socket's path.
        server = LocalRedis(Path(folder, "redis"), Path(folder, "redis.sock"), "--appendonly", "no")
        server.start()
        try:
            with closing(Driver(server.url)) as driver:
                yield driver
        finally:
            server.stop()


@pytest.fixture
def store(shared_driver):
    """The driver of an empty store."""
    shared_driver.reset()
    return shared_driver
