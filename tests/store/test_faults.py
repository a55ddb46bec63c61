"""A fault in a script is told apart from a state of Redis, and names its file and line."""

import re
from contextlib import contextmanager

import msgspec
import pytest
from redis.exceptions import OutOfMemoryError, RedisError

from regie.live import bundle
from regie.live.keys import Keys
from regie.live.scripts import ScriptError
from tests.store.driver import close_turn, complete
from tests.support.ports import free_port


def place(message):
    """The file that a message names, and the text of the line."""
    file, line = re.search(r"([\w/]+\.lua):(\d+)", str(message)).groups()
    return file, bundle.LUA.joinpath(file).read_text().splitlines()[int(line) - 1]


@contextmanager
def raises_at(file, code):
    with pytest.raises(ScriptError) as raised:
        yield
    named, line = place(raised.value)
    assert named == file and code in line


def test_a_fault_in_a_script_names_its_line(store):
    with raises_at("cancel.lua", "ids[seen + 1]"):
        store.script("cancel", 5)


def test_a_fault_in_a_module_names_its_line(store):
    with raises_at("lib/base.lua", "PREFIX .. kind"):
        store.script("get_run", ["no id"])


def test_a_command_that_redis_refuses_names_its_line(store):
    store.redis.set(Keys("regie").run("run_1"), "no hash")
    with raises_at("lib/record.lua", "HGETALL"):
        store.cancel("run_1")


def test_a_fault_in_a_write_names_its_line_in_the_verdict(store):
    store.admit()
    [lease] = store.claim()
    file, line = place(store.write(lease, close_turn(1)))
    assert file == "lib/turn.lua" and "cjson.decode(run.turn_json)" in line


@pytest.mark.parametrize("field", [{"colour": "red"}, {"grace": "long"}], ids=["unknown", "of another type"])
def test_a_field_that_a_run_lacks_is_refused_and_costs_no_record_its_save(store, field):
    interrupted = store.admit(thread="t")
    admission = msgspec.to_builtins(store.admission(thread="t", if_busy="interrupt"))
    admission["run"] |= field
    [name], run = field, admission["run"]["id"]
    with pytest.raises(ScriptError, match=rf"lib/record\.lua:\d+: a run has no string named {name}"):
        store.script("admit", admission)
    assert not store.redis.hexists(Keys("regie").run(run), name)
    assert (store.run(interrupted).status, store.run(run).status) == ("cancelled", "queued")


def test_a_wiped_redis_is_an_outage_and_its_leases_are_lost(store):
    store.admit()
    [lease] = store.claim()
    store.wipe()
    for call in (store.admit, store.claim, store.sweep):
        with pytest.raises(RedisError, match=r"^WIPED"):
            call()
    assert store.write(lease, complete()) == "lost"


def test_a_full_redis_refuses_only_admission(store):
    run = store.admit()
    store.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(OutOfMemoryError):
            store.admit()
        assert store.write(*store.claim(), complete()) is None
        store.catch_up()
    finally:
        store.redis.config_set("maxmemory", 0)
    assert store.archive().runs[run].status == "completed"


def test_a_read_only_redis_is_an_outage(store):
    store.admit()
    [lease] = store.claim()
    store.redis.replicaof("127.0.0.1", free_port())
    try:
        for call in (store.admit, lambda: store.write(lease, complete())):
            with pytest.raises(RedisError, match=r"(?i)read.?only"):
                call()
    finally:
        store.redis.replicaof("NO", "ONE")
