"""What an author writes: schemas from signatures, and mistakes that are refused before any run."""

import datetime
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, ValidationError, create_model

from regie import Agent, Context, McpServer, tool
from regie.testing import Call, ScriptedModel
from regie_worker.model.capabilities import Capabilities
from regie_worker.model.definition import Definition
from regie_worker.model.prices import Prices
from regie_worker.tools.results import to_content


class Order(BaseModel):
    item: str
    due: datetime.date
    parts: list["Order"] = []


@tool
def search(json: Annotated[str, Field(description="Words")], ctx: Context, kind: Literal["a", "b"] = "a") -> str:
    """Search things."""
    return f"{json} {kind} {ctx.user}"


def test_the_schema_comes_from_the_signature_and_leaves_out_the_context():
    assert (search.name, search.description, search.schema["required"]) == ("search", "Search things.", ["json"])
    assert list(search.schema["properties"]) == ["json", "kind"]
    assert search.schema["properties"]["json"]["description"] == "Words"
    with pytest.raises(ValidationError):
        search.bind({"json": "x", "kind": "c"}, Context())


def test_a_tool_stays_a_function():
    assert search("x", Context(user="ana")) == search(**search.bind({"json": "x"}, Context(user="ana"))) == "x a ana"


def test_one_pydantic_model_is_the_whole_schema():
    @tool
    def place(order: Order) -> None:
        """Place it."""

    assert place.schema["type"] == "object" and place.schema["required"] == ["item", "due"]
    assert place.bind({"item": "x", "due": "2027-01-02"}, Context())["order"].due == datetime.date(2027, 1, 2)


def untyped(x): ...
def starred(*names: str): ...
def opaque(thing: type(search)): ...
def déjà(): ...
def plain(amount: int): ...
def generates():
    yield


class Scores(BaseModel):
    by_name: dict[str, int] | None


class Report(BaseModel):
    scores: list[Scores]


def served(**fields):
    agent = Agent("a", **fields)
    model = agent.model or "claude-opus-4-8"
    return Definition(agent, model, Capabilities.of(model, None, 200_000), agent.tools)


@pytest.mark.parametrize(
    ("define", "cause"),
    [
        (lambda: tool(untyped), "'x' needs a type annotation"),
        (lambda: tool(starred), "only fill named parameters"),
        (lambda: tool(opaque), "no JSON schema"),
        (lambda: tool(déjà), "ASCII"),
        (lambda: tool(generates), "must return its result"),
        (lambda: tool(confirm=lambda total: True)(plain), "confirm takes ['total']"),
        (lambda: tool(approver="backend")(plain), "no effect without confirm"),
        (lambda: Agent("my agent"), "ASCII"),
        (lambda: Agent("a", tools=[plain]), "decorate it with @tool"),
        (lambda: Agent("a", effort="extreme"), "effort is one of"),
        (lambda: McpServer(command="npx server"), "lists of strings"),
        (lambda: served(tools=[search, search]), "two tools named 'search'"),
        (lambda: served(output=Report), "Scores.by_name is a dict with free keys"),
        (lambda: served(output=Order), "Order.parts makes Order recursive"),
        (lambda: served(output=create_model("Place", at=(tuple[float, str], ...))), "Place.at is a tuple"),
        (lambda: Agent("a", context=lambda: "today"), "context is a function of one argument"),
        (lambda: tool(return_direct=True)(plain), "'return_direct' is not one of name"),
        (lambda: tool(confirm=True, needs_approval=False)(plain), "another word for confirm"),
        (lambda: tool(input_schema=Scores)(plain), "input_schema has ['by_name']"),
        (lambda: tool(input_schema={"type": "object"})(plain), "input_schema lacks ['amount']"),
        (lambda: served(model="claude-haiku-4-5", effort="low"), "does not take effort"),
    ],
)
def test_a_definition_that_the_api_would_refuse_or_mangle_names_its_fault(define, cause):
    with pytest.raises(ValueError) as refused:
        define()
    assert cause in str(refused.value)


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "eA=="}}


@pytest.mark.parametrize(
    ("returned", "content"),
    [
        (None, "null"),
        (" ", "(empty)"),
        ("half \ud83d", "half \ufffd"),
        ({"half \ud83d": ["\ude00"]}, '{"half \ufffd":["\ufffd"]}'),
        ({"n": float("nan"), "big": 10**30}, '{"n":null,"big":' + str(10**30) + "}"),
        (Order(item="é", due=datetime.date(2027, 1, 2)), '{"item":"é","due":"2027-01-02","parts":[]}'),
        ([{"type": "text", "text": ""}, IMAGE], [IMAGE]),
        ([{"type": "text", "text": "a row", "id": 1}], '[{"type":"text","text":"a row","id":1}]'),
    ],
)
def test_what_a_tool_returns_becomes_content_that_the_api_takes(returned, content):
    assert to_content(returned, 1000) == content


def test_text_is_cut_in_whichever_block_it_comes():
    long = "x" * 5000
    found = {"type": "search_result", "source": "data", "title": "t", "content": [{"type": "text", "text": long}]}
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": long}}
    for block in (found, document, {"type": "text", "text": long}):
        fitted = str(to_content([block], 100))
        assert len(fitted) < 500 and fitted.count("[Cut: ") == 1


def found(*texts):
    content = [{"type": "text", "text": text} for text in texts]
    return {"type": "search_result", "source": "s", "title": "t", "content": content, "citations": {"enabled": True}}


@pytest.mark.parametrize("room", [1, 2, 50, 102, 103, 104, 150, 204, 250])
def test_cut_search_results_stay_search_results(room):
    fitted = to_content([found("x" * 50, "y" * 50)] * 3, room)
    assert {(block["type"], block["citations"]["enabled"]) for block in fitted} == {("search_result", True)}
    texts = [part["text"] for block in fitted for part in block["content"]]
    assert all(block["content"] for block in fitted) and all(map(str.strip, texts))
    assert "[Cut: " in texts[-1] and len("".join(texts)) < room + 150


def test_search_results_are_never_mixed_with_other_blocks():
    text = {"type": "text", "text": "One hit."}
    note = found("One hit.") | {"source": "tool", "title": "Note"}
    assert to_content([text, found("x", " "), found()], 1000) == [note, found("x"), found("(empty)")]
    assert to_content([found("x"), IMAGE], 1000) == [{"type": "text", "text": "t\ns\nx"}, IMAGE]


def test_tools_may_come_from_a_generator():
    assert list(served(tools=(one for one in [search])).tools) == ["search"]


def test_a_model_has_a_price_only_under_its_own_name():
    known = ["claude-opus-4-8", "claude-haiku-4-5-20251001", "claude-sonnet-4-20250514", "claude-sonnet-5-6"]
    unknown = ["claude-opus-4-8-typo", "claude-opus-4.8", "claude-opus-5-9", "gpt"]
    assert list(filter(Prices({}).knows, known + unknown)) == known


def test_a_script_takes_tools_and_refuses_what_a_model_cannot_say():
    assert Call(search, json="x").name == "search"
    with ScriptedModel() as model, pytest.raises(TypeError, match="cannot hold a dict"):
        model.script({"vendor": "Acme"})
