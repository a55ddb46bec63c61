"""What `regie batch run` reads from files as people save them."""

import pytest

from regie.cli.batch.records import BadInputError
from regie.cli.batch.sources import Source

ITEMS = [
    {"id": "a", "input": 'Café, "crème"; à emporter\ns\'il vous plaît', "metadata": {"lang": "fr"}},
    {"id": "b", "input": "Tea", "metadata": {"lang": "en"}},
]
CSV = 'id,input,lang\na,"Café, ""crème""; à emporter\ns\'il vous plaît",fr\nb,Tea,en\n'
SEMICOLONS = 'ID;Input;lang;\na;"Café, ""crème""; à emporter\ns\'il vous plaît";fr;\n;;;\n\nb;Tea;en;'
JSON_LINES = (
    '{"id": "a", "input": "Café, \\"crème\\"; à emporter\\ns\'il vous plaît", "lang": "fr"}\n\n'
    '{"id": "b", "input": "Tea", "metadata": {"lang": "en"}}'
)


def items(path, content=None, column=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [entry.item for entry in Source(path, column, None, None).entries()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_gives_the_same_items(tmp_path, encoding, line_end):
    for name, text in [("a.csv", CSV), ("b.CSV", SEMICOLONS), ("c.txt", f"sep=;\n{SEMICOLONS}"), ("d", JSON_LINES)]:
        assert items(tmp_path / name, text.replace("\n", line_end).encode(encoding)) == ITEMS, name


def test_a_single_column_keeps_its_commas_and_semicolons(tmp_path):
    found = items(tmp_path / "a.csv", 'Review\nGood, but; slow\n"A ""quote"""\n', column="review")
    assert [(item["id"], item["input"]) for item in found] == [("1", "Good, but; slow"), ("2", 'A "quote"')]


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.jsonl", '{"input": "x"}\n\n{"input": ', "line 3: this is not JSON"),
        ("a.jsonl", '{"imput": "x"}', "line 1: there is no 'input' among 'imput'"),
        ("a.jsonl", '{"input": 3}', "line 1: input must be text"),
        ("a.jsonl", '{"id": 1, "input": "x"}\n{"id": "1", "input": "y"}', "line 2: the id '1' is that of"),
        ("a.csv", 'sep=,\nid,input\n1,"two\nlines"\n2, \n', "line 5: input is empty"),
        ("a.csv", 'id,input\n1,"open\n2,x\n', "line 2: its quotes do not match"),
        ("a.csv", "id,input\n1,one, two\n", "line 2: it has 3 cells"),
        ("a.csv", "No header\nhere\n", "line 1: in the header, there is no 'input'"),
        ("a.csv", "input\n\n", "no items"),
        ("a.xlsx", b"PK\x03\x04", "Save it as CSV"),
    ],
)
def test_a_bad_line_is_named(tmp_path, name, content, named):
    with pytest.raises(BadInputError, match=named):
        items(tmp_path / name, content)


def test_a_folder_gives_its_documents_and_not_its_litter(tmp_path):
    for name in ("b.txt", "sub/a.txt", ".DS_Store", "Thumbs.db", "~$b.docx", ".git/config", "__MACOSX/b.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("text")
    assert [item["id"] for item in items(tmp_path)] == ["b.txt", "sub/a.txt"]
