"""MCP schemas and results, as the model's API takes them."""

import base64
import re

import pytest
from jsonschema import Draft202012Validator

from regie import ToolError
from regie.media import intake
from regie_worker.tools.mcp.content import to_blocks
from regie_worker.tools.mcp.schema import InputSchema

TEXT = {"type": "string"}


def of(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def property_names(value):
    if isinstance(value, dict):
        yield from (*value.get("properties", ()), *value.get("required", ()))
    for one in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from property_names(one)


ODD = of(["a b"], **{"a b": TEXT})
CASES = {
    "in a list": (of(rows={"items": ODD}), {"rows": [{"a_b": "x"}]}, {"rows": [{"a b": "x"}]}, {"rows": [{}]}),
    "only required": ({"required": ["$top"]}, {"_top": 1}, {"$top": 1}, {}),
    "beside a free map": (
        of(odd=ODD, free={"additionalProperties": TEXT}),
        {"odd": {"a_b": "x"}, "free": {"a_b": "y"}},
        {"odd": {"a b": "x"}, "free": {"a_b": "y"}},
        {"free": {"a_b": 1}},
    ),
    "in a map's values": ({"additionalProperties": ODD}, {"k": {"a_b": "x"}}, {"k": {"a b": "x"}}, {"k": {}}),
    "a reference to a renamed property": (
        of(**{"a b": TEXT, "c": {"$ref": "#/properties/a%20b"}}),
        {"c": "x"},
        {"c": "x"},
        {"c": 1},
    ),
    "a recursive reference at the top": (
        {"$ref": "#/definitions/Node«T»", "definitions": {"Node«T»": of(["a b"], next={"$ref": "#"})}},
        {"a_b": 1, "next": {"a_b": 2}},
        {"a b": 1, "next": {"a b": 2}},
        {"a_b": 1, "next": {}},
    ),
    "an anchor": (
        of(x={"$ref": "#odd"}) | {"$defs": {"d": ODD | {"$anchor": "odd"}}},
        {"x": {"a_b": "x"}},
        {"x": {"a b": "x"}},
        {"x": {}},
    ),
    "allOf": ({"allOf": [ODD, of(["c"], c=TEXT)]}, {"a_b": "x", "c": "y"}, {"a b": "x", "c": "y"}, {"c": "y"}),
    "oneOf": (
        {"oneOf": [of(["kind"], kind={"const": 1}, x=ODD), of(["kind", "y"], kind={"const": 2}), {"type": "null"}]},
        {"kind": 1, "x": {"a_b": "x"}},
        {"kind": 1, "x": {"a b": "x"}},
        {"kind": 3},
    ),
    "anyOf that narrows in one option": (
        of(n={"type": "integer"}) | {"anyOf": [of(n={"const": 1}), {"required": ["m"]}]},
        {"n": 2, "m": 0},
        {"n": 2, "m": 0},
        {"n": "x"},
    ),
    "older drafts": (
        of(pair={"items": [ODD, {"minimum": 0, "exclusiveMinimum": True}], "additionalItems": False})
        | {"$schema": "http://json-schema.org/draft-04/schema#"},
        {"pair": [{"a_b": "x"}, 1]},
        {"pair": [{"a b": "x"}, 1]},
        {"pair": [{"a_b": "x"}, 0]},
    ),
    "dependencies": ({"dependencies": {"a b": ["c d"]}}, {"a_b": 1, "c_d": 2}, {"a b": 1, "c d": 2}, {"a_b": 1}),
    "a constant": (of(x=ODD | {"const": {"a b": "x"}}), {"x": {"a_b": "x"}}, {"x": {"a b": "x"}}, {"x": {"a_b": ""}}),
    "properties named as keywords": (
        of(**{"anyOf": TEXT, "$ref": TEXT, "definitions": TEXT}),
        {"anyOf": "x", "_ref": "y"},
        {"anyOf": "x", "$ref": "y"},
        {"definitions": 1},
    ),
}


@pytest.mark.parametrize(("given", "written", "sent", "wrong"), CASES.values(), ids=CASES)
def test_a_schema_follows_the_rules_and_keeps_its_meaning(given, written, sent, wrong):
    schema = InputSchema(given)
    Draft202012Validator.check_schema(schema.declared)
    assert schema.declared["type"] == "object" and not schema.declared.keys() & {"anyOf", "oneOf", "allOf", "$ref"}
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in property_names(schema.declared))
    validator = Draft202012Validator(schema.declared)
    assert validator.is_valid(written) and not validator.is_valid(wrong)
    assert schema.restore(written) == sent


def test_names_that_would_clash_stay_apart():
    names = ["a b", "a/b", "a_b", "", "名前", "住所", "x" * 70, "x" * 71, "line\n"]
    schema = InputSchema(of(**dict.fromkeys(names, TEXT)))
    aliases = schema.declared["properties"]
    assert schema.restore(dict(zip(aliases, names, strict=True))) == {name: name for name in names}
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", alias) for alias in aliases) and "住所" in str(aliases)


def test_what_cannot_be_a_keyword_is_described():
    given = of(a={"type": "int", "required": True}, b={"$ref": "other.json"}, c="string")
    declared = InputSchema(given | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}).declared
    Draft202012Validator.check_schema(declared)
    assert [one["description"] for one in declared["properties"].values()] == [
        '{"type":"int","required":true}',
        '{"$ref":"other.json"}',
        '"string"',
    ]
    assert declared["description"].endswith('{"anyOf":[{"required":["a"]},{"required":["b"]}]}')


def test_a_schema_that_follows_the_rules_is_untouched():
    given = of(["a"], a={"$ref": "#/$defs/A"}) | {
        "$defs": {"A": TEXT},
        "$schema": Draft202012Validator.META_SCHEMA["$id"],
    }
    assert InputSchema(given).declared == given


def text(value):
    return {"type": "text", "text": value}


def blob(data, media_type):
    return {
        "type": "resource",
        "resource": {"uri": "x:1", "mimeType": media_type, "blob": base64.b64encode(data).decode()},
    }


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ({"type": "resource", "resource": {"uri": "x:1", "mimeType": "application/json", "text": "[1]"}}, "[1]"),
        ({"type": "resource_link", "uri": "x:1", "name": "Notes"}, "Notes"),
        ({"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}, "3 bytes of audio/wav"),
    ],
)
def test_content_that_the_api_has_no_block_for_is_text(item, expected):
    assert expected in to_blocks({"content": [item]})[-1]["text"]


@pytest.mark.parametrize(("content", "media_type"), [("é,1", "application/csv"), ("<svg/>", "image/svg+xml")])
async def test_a_resource_is_read_by_its_bytes(content, media_type):
    block, _ = await intake.read_block(to_blocks({"content": [blob(content.encode("cp1252"), media_type)]})[-1])
    assert (block["type"], block["source"]["data"]) == ("document", content)


def test_files_in_resources_keep_their_kind_and_address():
    blocks = to_blocks({"content": [blob(b"%PDF", "application/pdf"), blob(b"pixels", "IMAGE/PNG")]})
    assert [block["type"] for block in blocks] == ["text", "document", "text", "image"] and "x:1" in blocks[0]["text"]


@pytest.mark.parametrize(
    ("texts", "data"), [(['{"a": 1}'], {"a": 1}), (["5"], {"result": 5}), (["a", "b"], {"result": ["a", "b"]})]
)
def test_data_that_the_text_has_is_not_repeated(texts, data):
    content = list(map(text, texts))
    assert to_blocks({"content": content, "structuredContent": data}) == content


def test_an_error_keeps_its_data():
    with pytest.raises(ToolError, match=r'No\.\n{"left":0}'):
        to_blocks({"content": [text("No.")], "structuredContent": {"left": 0}, "isError": True})
