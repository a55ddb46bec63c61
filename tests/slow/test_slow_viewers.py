"""A viewer that stops reading costs its gateway a bounded buffer, and holds up nobody."""

import psutil

from regie.testing import Gate, Say

MEGABYTE = 2**20


def test_viewers_that_stop_reading_are_bounded_and_catch_up(own_fleet):
    fleet, gate = own_fleet(lease_seconds=60).up(), Gate()
    api, gateway = fleet.api(), psutil.Process(fleet.gateways[0].pid)
    pieces = [f"{number:04}" * 5000 for number in range(1000)]
    fleet.model.script(Say([gate, *pieces], pace=0.004))
    reader = api.start("go")
    stalled = [api.events(reader.run_id) for _ in range(20)]
    before = gateway.memory_info().rss
    gate.set()

    assert reader.done["status"] == "completed" and reader.text == "".join(pieces)
    assert gateway.memory_info().rss - before < 100 * MEGABYTE, "20 copies of the answer are 400 MB"
    assert api.ask("another").done["status"] == "completed"
    assert stalled[0].finish().text == reader.text
