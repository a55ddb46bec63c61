import json

import pytest

from examples.researcher import LIBRARY, researcher
from regie.client import Progress
from regie.testing import Call, Harness, Refuse


@pytest.fixture(scope="module")
def harness():
    with Harness(researcher) as harness:
        yield harness


def finding(topic):
    return {"claim": LIBRARY[topic], "source": topic}


def scouting(topic):
    search = Call("search_library", topic=topic)
    return Call("scout", input=f"What about {topic}?").answered_with(search, json.dumps(finding(topic)))


def test_five_scouts_report_to_the_researcher(harness):
    harness.script([scouting(topic) for topic in LIBRARY], "Wind and sun, with the quarry in between.")
    run = harness.ask("Could the island power itself?")
    assert [json.loads(result) for result in run.results] == [finding(topic) for topic in LIBRARY]
    assert run.text == "Wind and sun, with the quarry in between."
    assert len({event.data["run_id"] for event in run.events if isinstance(event, Progress) and event.data}) == 5


def test_one_scout_that_fails_does_not_stop_the_others(harness):
    lost = Call("scout", input="What about coal?").answered_with(Refuse(401))
    harness.script([lost, scouting("wind")], "I only know about wind.")
    run = harness.ask("Coal or wind?")
    assert [result.get("is_error", False) for result in run.requests[-1].tool_results] == [True, False]
    assert run.status == "completed"
