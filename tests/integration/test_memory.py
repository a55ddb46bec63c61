"""What an agent remembers of an owner."""

import pytest

from regie.client import Client
from regie.db.memories import LockedFolder
from regie.live.records import Owner
from regie.testing import Call
from regie_worker.tools.memory.files import MAX_FILES
from tests.support.api import problem
from tests.support.waiting import eventually

A = "/memories/a.md"


def memory(command, path=None, **arguments):
    return Call("memory", command=command, **({"path": path} if path else {}), **arguments)


def create(path, text="x"):
    return memory("create", path, file_text=text)


@pytest.fixture
def do(api, model, tag):
    """Has the model make calls, one a turn, and returns what it is told of each. An error begins with `!`."""

    def do(*calls, by=api, agent="keeper"):
        model.on(tag, *calls)
        assert by.ask(tag, agent=agent).done["status"] == "completed"
        results = [one for request in model.requests[-len(calls) :] for one in request.tool_results]
        return ["!" * bool(one.get("is_error")) + one["content"] for one in results]

    return do


def kept(api, **query):
    page = api.get("/v1/memories", params=query).raise_for_status().json()
    return {one["path"]: one["content"] for one in page["data"]}


def test_every_command(do, api, model):
    assert do(
        create(A, "one\ntwo\0"),
        memory("insert", A, insert_line=1, insert_text="é\n"),
        memory("str_replace", A, old_str="one", new_str="1"),
        memory("view", "/memories//./a.md", view_range=[2, 3]),
        create("/memories/d/e/f.md", "x" * 1536),
        create("/memories/d/.hidden", ""),
        memory("rename", old_path="/memories/d", new_path="/memories/a"),
        memory("view", "/memories/"),
        memory("delete", "/memories/a"),
    ) == [
        f"File created successfully at: {A}",
        f"The file {A} has been edited.",
        "The memory file has been edited. Here is the snippet showing the change (with line numbers):\n"
        "     1\t1\n     2\té\n     3\ttwo\0",
        f"Here's the content of {A} with line numbers:\n     2\té\n     3\ttwo\0",
        "File created successfully at: /memories/d/e/f.md",
        "File created successfully at: /memories/d/.hidden",
        "Successfully renamed /memories/d to /memories/a",
        "Here're the files and directories up to 2 levels deep in /memories, excluding hidden items:\n"
        f"1.5K\t/memories\n10B\t{A}\n1.5K\t/memories/a/\n1.5K\t/memories/a/e/",
        "Successfully deleted /memories/a",
    ]
    assert kept(api) == {A: "1\né\ntwo\0\n"}
    assert model.requests[0].body["tools"][1].items() >= {"type": "memory_20250818", "name": "memory"}.items()


def test_a_bad_command_says_why_and_changes_nothing(do, api):
    do(create(A, "aaa\nb"), create("/memories/d/e"))
    outside = ("/etc/passwd", "memories/a", "/memories2/a", "/memories/../a", "/memories/d/..")
    bad = [
        *((create(path), "must start with /memories") for path in outside),
        *((create(path), "backslash") for path in ("/memories/..\\a", "/memories/%2E%2e/a", "/memories/a\nb")),
        (create("/memories/" + "a" * 250), "255 characters"),
        (create(A), "already exists"),
        (create("/memories/d"), "is a directory"),
        (create(f"{A}/b"), "is a file"),
        (create("/memories/big", "é" * 32769), "65,538 bytes"),
        (memory("view", "/memories/a"), "does not exist"),
        (memory("view", A, view_range=[3, 4]), "[1, 2]"),
        (memory("str_replace", A, old_str="aa", new_str=""), "Multiple occurrences"),
        (memory("str_replace", A, old_str="c", new_str=""), "did not appear verbatim"),
        (memory("insert", A, insert_line=3, insert_text="c"), "[0, 2]"),
        (memory("delete", "/memories"), "itself"),
        (memory("rename", old_path=A, new_path="/memories/d"), "already exists"),
        (memory("rename", old_path="/memories/d", new_path="/memories/d/f"), "into itself"),
        (memory("rename", old_path="/memories/d", new_path="/memories/" + "a" * 245), "255 characters"),
        (memory("create", A), "file_text: Field required"),
        (memory("format"), "Invalid arguments"),
    ]
    for told, (_, words) in zip(do([call for call, _ in bad]), bad, strict=True):
        assert told.startswith("!") and words in told
    assert kept(api) == {A: "aaa\nb", "/memories/d/e": "x"}


def test_runs_that_edit_at_once_lose_nothing_and_the_bytes_are_counted(do, api, fleet, model, tag):
    do(create("/memories/log", ""))
    for run in "abc":
        inserts = [memory("insert", "/memories/log", insert_line=0, insert_text=f"{run}{n}") for n in range(3)]
        model.on(f"{tag}{run}", [*inserts, Call("jot", line=f"{run}3\n")])
    for stream in [api.start(f"{tag}{run}", agent="keeper") for run in "abc"]:
        stream.finish()
    assert sorted(kept(api)["/memories/log"].split()) == [f"{run}{n}" for run in "abc" for n in range(4)]
    counted = "SELECT bytes FROM regie_storage WHERE tenant = :tenant"
    assert [size for (size,) in fleet.sql(counted, tenant=api.tenant)] == [36, 36]
    api.delete("/v1/memories").raise_for_status()
    assert not fleet.sql(counted, tenant=api.tenant)


def test_a_full_store_refuses_only_growth(do, fleet):
    ana = fleet.api(user_max_stored_mb=0.001).acting_for("ana")
    told = do(create(A, "x" * 1000), create("/memories/b", "x" * 100), memory("delete", A), by=ana)
    assert [one.startswith("!") for one in told] == [False, True, False] and "max_stored_mb" in told[1]


async def test_each_owner_and_agent_has_its_own_which_the_owner_reads_and_deletes(do, api, fleet, model):
    ana = api.browser("ana")
    assert do(Call("jot", line="Likes tea."), by=ana) == ['["/memories/log"]']
    assert do(create(A), by=ana, agent="diarist") == [f"<File created successfully at: {A}>"]
    assert "does not exist" in do(memory("view", A), by=ana)[0] and "Likes tea." in model.requests[-1].prompt
    for stranger in (api, api.browser("bob"), fleet.api().acting_for("ana"), api.browser("ana", agents=["plain"])):
        assert kept(stranger) == {} and stranger.delete("/v1/memories").status_code == 204
    for query in ("agnet=keeper", "agent=", "path=", "path=/memories/.."):
        assert problem(ana.delete(f"/v1/memories?{query}")) == (422, "invalid_request")
    assert kept(ana, agent="KEEPER") == {"/memories/log": "Likes tea."} and kept(ana, path=A) == {A: "x"}

    async with Client(api.url, api.key, user="ana") as client:
        first = await client.list_memories(limit=1)
        second = await client.list_memories(cursor=first.next_cursor)
        assert [(one.agent, one.size) for one in first.data + second.data] == [("diarist", 1), ("keeper", 10)]
        with pytest.raises(ValueError, match="empty"):
            await client.delete_memories(path="")
        await client.delete_memories(agent="keeper", path="/memories/log")
    assert kept(ana) == {A: "x"}


def test_erasure_takes_it_and_a_tool_that_runs_on_brings_nothing_back(do, api, fleet, model, tag):
    ana = api.acting_for("ana")
    do(create(A), by=ana)
    model.on(tag, Call("jot", line="late", after=tag))
    stream = ana.start(tag, agent="keeper")
    eventually(lambda: fleet.executions(tag))
    api.delete("/v1/users/ana").raise_for_status()
    fleet.release(tag)
    eventually(lambda: "tried" in fleet.executions(tag))
    assert kept(ana) == {}
    stream.hang_up()


def test_the_files_are_bounded_in_number(do, api, fleet):
    async def fill(store):
        async with store.db.transaction() as transaction:
            for number in range(MAX_FILES - 1):
                await LockedFolder(transaction, Owner(api.tenant), "keeper").write(f"/memories/{number}", "")

    fleet.in_store(fill)
    told = do(create(A), create("/memories/b"), memory("str_replace", A, old_str="x", new_str="y"))
    assert [one.startswith("!") for one in told] == [False, True, False] and "256 files" in told[1]


def test_a_hook_reaches_it_after_the_runs_end(api):
    api.ask("Hello", agent="diarist", metadata={"keep": True})
    assert eventually(lambda: kept(api)) == {"/memories/last": "OK."}
