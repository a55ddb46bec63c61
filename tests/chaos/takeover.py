"""Measures, with default settings, the seconds from kill -9 of a worker to new text on the client's connection."""

import io
import statistics
import time
from contextlib import redirect_stdout

from regie.testing import Gate, Say
from tests.support.fleet import Fleet

KILLS = 10


def take_over(fleet, api, delay):
    fleet.model.script(Say(["Half ", Gate()]), "Whole.")
    stream = api.start("go")
    stream.until("text")
    time.sleep(delay)
    holder, killed = fleet.holder(stream.run_id), time.monotonic()
    holder.kill()
    stream.until("text")
    seconds = time.monotonic() - killed
    assert stream.done["status"] == "completed" and stream.text == "Whole."
    fleet.worker()
    return seconds


if __name__ == "__main__":
    with redirect_stdout(io.StringIO()), Fleet() as fleet:
        api = fleet.up(workers=2).api()
        # The kills are spread over the two seconds from one renewal of a lease to the next.
        times = [take_over(fleet, api, 2 * number / KILLS) for number in range(KILLS)]
    print(f"{KILLS} takeovers: {min(times):.1f} s to {max(times):.1f} s, median {statistics.median(times):.1f} s")
