"""What `regie batch run` reads from files as people save them."""

from pathlib import Path

import pytest

from regie.cli.batch.faults import BadInputError
from regie.cli.batch.results import Results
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


def items(path, content=None, column=None, encoding=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [entry.item for entry in Source(path, column, None, None, encoding).entries()]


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
        ("a.csv", "input\nCafé\n".encode() + b"caf\xe9\n", "line 3: this is not utf-8.*--encoding"),
        ("a.csv", b"\xef\xbb\xbfinput\r\ncaf\xe9\r\n", "line 2: this is not utf-8"),
        ("a.csv", "input\nx\n".encode("utf-16") + b"y", "line 3: this is not utf-16"),
        ("a.csv", "input,input\na,b\n", "two columns are named 'input'"),
        ("a.tsv", 'id\tinput\tnote\n1\t"Broken\n2\tfine\tx\n3\t15"\n', "line 2: a quote here takes in"),
        ("a.json", '[\n{"text": "a"},\n{"text": "b"},\n]\n', "line 3: this is not JSON"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), "this is not text"),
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


@pytest.mark.parametrize("text", ["Café", "Müller", "£5 for “this”", "5 €", "¿El niño?", "20°C", "a\xa0b", "Città"])
def test_a_csv_from_excel_is_read_as_cp1252_and_says_so(tmp_path, capsys, text):
    assert items(tmp_path / "a.csv", f"id,text\r\n1,{text}\r\n".encode("cp1252"))[0]["input"] == text
    assert f"line 2: read as cp1252: {'1,' + text!r}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Zażółć gęślą Łódź"),
        ("cp1251", "Привет"),
        ("cp1254", "Sipariş gelmedi, ığdır"),
        ("utf-16-le", "Café"),
    ],
)
def test_other_encodings_are_not_garbled(tmp_path, encoding, text):
    assert items(tmp_path / "a.csv", f"id;text\n1;{text}\n".encode(encoding))[0]["input"] == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp850", "Café crème à Genève Müller möchte Größe ändern"), ("mac_roman", "Café"), ("cp1252", "naïve")],
)
def test_an_encoding_that_is_in_doubt_must_be_named(tmp_path, encoding, text):
    with pytest.raises(BadInputError, match="Name the right one with --encoding"):
        items(tmp_path / "a.csv", f"id,text\n1,{text}\n".encode(encoding))
    assert items(tmp_path / "a.csv", encoding=encoding)[0]["input"] == text
    with pytest.raises(BadInputError, match="'nope' is not an encoding"):
        items(tmp_path / "a.csv", encoding="nope")


@pytest.mark.parametrize(
    ("cells", "inputs"),
    [
        (['"Broken on arrival', "fine", 'the screen is 15"', '"Great" she said'], None),
        (
            ['"two\nlines"', '"A ""quote"""', '"a\ttab"', '"So" it is'],
            ["two\nlines", 'A "quote"', "a\ttab", '"So" it is'],
        ),
    ],
)
def test_a_tsv_keeps_every_row_whether_or_not_it_quotes(tmp_path, cells, inputs):
    text = "id\ttext\n" + "".join(f"{number}\t{cell}\n" for number, cell in enumerate(cells))
    assert [item["input"] for item in items(tmp_path / "a.tsv", text)] == (inputs or cells)


def test_rows_of_several_lines_are_pointed_out(tmp_path, capsys):
    assert len(items(tmp_path / "a.csv", 'id,text\n1,"Broken\n2,fine\n3,15"\n')) == 1
    assert "line 2: a quoted cell spans several lines" in capsys.readouterr().err


def test_repeated_headers_and_odd_unused_columns_do_no_harm(tmp_path, capsys):
    header = "\ufefftext,Labels,Labels,Log\n"
    found = items(tmp_path / "a.csv", f"{header}a,x,y,{'z' * 20_000}\n{header}b,x,y,z\n")
    labels = {"Labels": "x", "Labels (column 3)": "y"}
    assert [item["metadata"] for item in found] == [labels, labels | {"Log": "z"}]
    assert "line 2: 'Log' is left out" in capsys.readouterr().err


@pytest.mark.parametrize("out", [".", "-", "/dev/null"])
def test_the_results_need_a_regular_file(tmp_path, out):
    with pytest.raises(BadInputError, match="a regular file"):
        Source(tmp_path / "a.csv", None, None, Path(out))


def test_the_results_keep_their_link_and_mode_and_are_no_document(tmp_path):
    (tmp_path / "a.txt").write_text("text")
    (real := tmp_path / "real.jsonl").touch(0o600)
    (link := tmp_path / "link.jsonl").symlink_to(real)
    Results(Source(tmp_path, None, None, link).out).begin({"a.txt": "digest"})
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert [item["id"] for item in items(tmp_path)] == ["a.txt"]
