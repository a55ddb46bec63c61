"""The ways to declare a tool and describe its parameters, and what they mean for arguments and approvals."""

from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field, ValidationError
from typing_extensions import Doc

from regie import Agent, Context, tool
from regie.tools.schemas import parse_strings


def call(made, **given):
    return made(**made.bind(parse_strings(given, made.schema), Context(user="ana")))


def descriptions(made):
    return {name: one.get("description") for name, one in made.schema["properties"].items()}


class Shop:
    """A shop."""

    def __init__(self, city):
        self.city = city

    @tool(idempotent=True)
    def find(self: "Shop", item: str, ctx: Context) -> "Shop":
        """Find it."""
        return f"{item} in {self.city} for {ctx.user}"

    @tool
    @classmethod
    def kind(cls, item: str):
        return f"{item} at a {cls.__name__}"

    @tool
    @staticmethod
    def inner(item: str):
        return item

    @staticmethod
    @tool
    def outer(item: str):
        return item

    def __call__(self, item: "list[str]"):
        """Order it."""
        return f"{item} to {self.city}"


def test_a_method_is_bound_to_its_instance():
    lyon, nice = Shop("Lyon").find, Shop("Nice").find
    assert (lyon.name, lyon.description, lyon.idempotent) == ("find", "Find it.", True)
    assert list(lyon.schema["properties"]) == ["item"]
    assert [call(one, item="jam") for one in (lyon, nice)] == ["jam in Lyon for ana", "jam in Nice for ana"]
    with pytest.raises(ValueError, match="take it from an instance"):
        Agent("a", tools=[Shop.find])


@pytest.mark.parametrize("owner", [Shop, Shop("Lyon")])
def test_static_and_class_methods_need_no_instance(owner):
    tools = Agent("a", tools=[owner.kind, owner.inner, owner.outer]).tools
    assert [(one.name, call(one, item="jam")) for one in tools] == [
        ("kind", "jam at a Shop"),
        ("inner", "jam"),
        ("outer", "jam"),
    ]


def test_a_callable_object():
    made = tool(Shop("Lyon"))
    assert (made.name, made.description) == ("Shop", "A shop.\n\nOrder it.")
    assert call(made, item=["jam"]) == "['jam'] to Lyon"


def test_a_dataclass_does_not_show_its_defaults_to_the_model():
    @dataclass
    class Search:
        key: str = "SECRET"

        async def __call__(self, text: str):
            """Search."""

    assert tool(Search()).description == "Search."


def query(database, text: str, *, key: str):
    """Ask it."""
    return database, text, key


@pytest.mark.parametrize("dress", [lambda filled: filled, lambda filled: update_wrapper(filled, query)])
def test_what_a_partial_fills_is_not_the_models_to_see_or_set(dress):
    made = tool(dress(partial(query, "db", key="SECRET")))
    assert (made.name, made.description, list(made.schema["properties"])) == ("query", "Ask it.", ["text"])
    assert call(made, text="x") == ("db", "x", "SECRET")
    with pytest.raises(ValidationError):
        call(made, text="x", key="mine")


def weather(city: str, days: int = 1):
    """Its own words."""
    return city, days


@pytest.mark.parametrize(
    "made",
    [
        tool("forecast", description="Given.", parse_docstring=True, confirm=True)(weather),
        tool(weather, name="forecast", description="Given.", requires_approval=True),
        tool(name_override="forecast", description_override="Given.", needs_approval=True)(weather),
    ],
)
def test_a_name_and_a_description_may_be_given(made):
    assert (made.name, made.description, made.confirm) == ("forecast", "Given.", True)


class Place(BaseModel):
    city: str = Field(description="Where", min_length=2)
    days: int = 3


def test_a_model_may_stand_in_for_the_signature():
    made = tool(lambda city, days: (city, days), name="weather", args_schema=Place)
    assert descriptions(made) == {"city": "Where", "days": None} and call(made, city="Lyon") == ("Lyon", 3)
    with pytest.raises(ValidationError):
        call(made, city="L")


def test_a_json_schema_may_stand_in_for_the_signature():
    def anything(key, ctx: Context, **given):
        return key, ctx.user, given

    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    made = tool(partial(anything, key="SECRET"), input_schema=schema)
    assert made.schema == schema
    assert call(made, city="Lyon", key="mine", ctx="root") == ("SECRET", "ana", {"city": "Lyon"})


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: Where.\n    days (int): How long.\n\nReturns:\n    Degrees.",
        "Parameters\n----------\ncity : str\n    Where.\ndays : int, optional\n    How long.",
        ":param city: Where.\n:param int days: How long.\n:returns: Degrees.",
    ],
)
def test_a_docstring_describes_parameters(section):
    def forecast(city: str, days: int = 1): ...

    forecast.__doc__ = f"Forecast.\n\n{section}"
    made = tool(forecast)
    assert descriptions(made) == {"city": "Where.", "days": "How long."} and made.description == forecast.__doc__


def test_annotations_and_defaults_describe_parameters_before_the_docstring_does():
    @tool
    def fly(
        a: Annotated[str, "Plain"],
        b: Annotated[str, Doc("Doc")],
        origin: Annotated[str, Field(alias="from"), "Aliased"],
        c: Annotated[int, "Optional"] | None = None,
        d: int = Field(5, description="Default", gt=0),
        e: list[int] = Field(default_factory=list),  # noqa: B008
    ):
        """Fly.

        Args:
            a: Second best.
            d: Second best.
        """
        return origin, d, e

    assert descriptions(fly) == {
        "a": "Plain",
        "b": "Doc",
        "from": "Aliased",
        "c": "Optional",
        "d": "Default",
        "e": None,
    }
    assert call(fly, a="", b="", **{"from": "Lyon"}) == ("Lyon", 5, [])


class Trip(BaseModel):
    stops: list[Place]
    then: "Trip | None" = None


@tool
def plan(trip: Trip | None = None, pair: tuple[str, list[int]] = ("", []), either: str | list[int] = "", free: Any = 0):
    """Plan it."""


@pytest.mark.parametrize(
    ("given", "parsed"),
    [
        ({"trip": '{"stops": []}'}, {"trip": {"stops": []}}),
        ({"trip": {"then": {"stops": ['{"city": "[1]"}']}}}, {"trip": {"then": {"stops": [{"city": "[1]"}]}}}),
        ({"trip": '{"stops": [{"city": "a\nb"}]}'}, {"trip": {"stops": [{"city": "a\nb"}]}}),
        ({"trip": "null", "pair": '["[1]", "[1]"]'}, {"trip": None, "pair": ["[1]", [1]]}),
        ({"either": "[1]", "free": "[1]", "unknown": "[1]"}, None),
        ({"trip": "[1]", "pair": "[1"}, None),
        ({"pair": "[" * 5000}, None),
    ],
)
def test_json_in_a_string_is_parsed_only_where_no_string_will_do(given, parsed):
    assert parse_strings(given, plan.schema) == (parsed or given)


def refund(order_id: Annotated[int, "Which"], place: Place, description: str = Field("", description="Why")):
    """Refund.

    Args:
        place: Where to.
    """


def test_an_approval_that_the_first_release_stored_stays_valid():
    assert not tool(refund).has_changed_since("651b985e79fc7d53d6e4e4d45a7863d3")


def test_only_a_change_to_what_arguments_may_be_voids_an_approval():
    def refund(order_id: int, place: Place, description: Annotated[str, Field(description="Reworded")] = ""): ...

    before = tool(globals()["refund"]).fingerprint
    assert not tool(refund).has_changed_since(before)

    def refund(order_id: int, place: Place, description: int = ""): ...

    assert tool(refund).has_changed_since(before)
