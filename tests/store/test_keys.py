"""Lua and Python agree on the keys, and a partition's keys lie in one slot of a Redis Cluster."""

import re
from pathlib import Path

import pytest

from regie.live import bundle
from regie.live.keys import Keys, Pattern, new_run_id
from tests.store.driver import Viewer, ask, close_turn, complete, new_driver, open_turn, pause, start_tool
from tests.support.ports import free_port
from tests.support.waiting import eventually

LUA = Path(str(bundle.LUA))
FILES = sorted(LUA.rglob("*.lua"))
KEYS = Keys("regie")
KINDS = {name for name, value in vars(KEYS).items() if isinstance(value, Pattern)}


def kinds_used(file):
    """What each call of `key` begins with. A kind that is no literal comes out as something that is no kind."""
    return set(re.findall(r"(?<!function base\.)\bkey\('?([^',)]*)", file.read_text()))


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(LUA)))
def test_a_file_lists_the_kinds_of_key_that_it_uses(file):
    listed = [kind for line in re.findall(r"^-- Keys: (.*)", file.read_text(), re.M) for kind in line.split(", ")]
    assert listed == sorted(kinds_used(file))
    assert set(listed) <= KINDS


def test_every_kind_of_key_is_used_and_is_spelled_as_in_lua():
    in_python = {kind for file in LUA.parent.glob("*.py") for kind in re.findall(r"keys\.(\w+)", file.read_text())}
    assert KINDS - in_python.union(*map(kinds_used, FILES)) == set()
    assert {kind: getattr(KEYS, kind)() for kind in KINDS} == {kind: f"regie:{{0}}:{kind}" for kind in KINDS}


def test_the_runs_of_a_group_share_their_last_byte():
    ids = {new_run_id("ann") for _ in range(50)}
    assert len(ids) == 50 and len({run[-2:] for run in ids}) == 1
    assert len({new_run_id(f"user{number}")[-2:] for number in range(50)}) > 20
    assert len({new_run_id(None)[-2:] for _ in range(50)}) > 20


def take_all_slots(redis):
    redis.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    eventually(lambda: "cluster_state:ok" in redis.execute_command("CLUSTER", "INFO"))


def test_a_whole_run_works_in_a_cluster_with_its_keys_in_one_slot():
    ports = "--bind", "127.0.0.1", "--port", str(free_port()), "--cluster-port", str(free_port())
    with new_driver("--cluster-enabled", "yes", *ports, prepare=take_all_slots) as store:
        names, viewer = set(), Viewer("g1", "v1")

        def then(result):
            names.update(store.redis.keys())
            return result

        store.set_limits("acme", max_running=1)
        store.add_worker("w1", ["a"], slots=1)
        run = then(store.admit(user="ann", thread="t", viewer=viewer, idempotency_key="once"))
        behind = store.admit(user="ann", thread="t")
        assert store.positions([run, behind]) == [1, 1]
        [lease] = then(store.claim())
        assert store.renew([lease]) == []
        assert store.write(lease, open_turn()) is None
        assert store.write(lease, texts=["one"]) is None
        assert then(store.write(lease, close_turn(30), ask(), pause())) is None
        store.leave(viewer)
        store.confirm(run, store.run(run).seq)
        assert store.watch(run, viewer) == "queued"
        assert then(store.write(*store.claim(), start_tool(), complete())) is None
        store.cancel(behind)
        then(store.sweep())
        assert len(store.history("acme", "ann", "t")) == 4
        store.catch_up()
        assert store.read(run).events[-1].data["status"] == store.archive().runs[run].status == "completed"
        store.erase_user("acme", "ann")
        assert store.snapshot().runs == {}

        assert len(names) > 25
        assert len({store.redis.execute_command("CLUSTER", "KEYSLOT", name) for name in names - {KEYS.format}}) == 1
