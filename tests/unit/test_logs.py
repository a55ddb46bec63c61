import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, logging, sys
from regie.runtime import logs
from regie.settings import Settings

async def fail():
    raise KeyError(sys.argv[2] * 20)

async def main():
    asyncio.create_task(fail())
    try:
        await asyncio.create_task(fail())
    except KeyError as error:
        logging.getLogger("library").exception("job failed: %s", error)

logs.configure(Settings(log_error_text=sys.argv[1], log_format="json"))
asyncio.run(main())
"""


@pytest.mark.parametrize("log_error_text", [False, True])
def test_a_library_that_quotes_an_exception_is_heard_without_its_text(log_error_text):
    log = subprocess.run([sys.executable, "-c", PROGRAM, str(log_error_text), "PRIVATE"], capture_output=True).stderr
    assert b"never retrieved" in log and b"job failed" in log and b"KeyError" in log
    assert (b"PRIVATE" in log) is log_error_text
