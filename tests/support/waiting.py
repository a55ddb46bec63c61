import time


def eventually(condition, timeout=20):
    """The first true value of `condition()`."""
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still false after {timeout} s: {condition.__code__}"
        time.sleep(0.02)
    return value
