import csv
import gzip
import io
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jagtree.core.errors import InvalidArgumentError
from jagtree.trees import read_items

BIG = 2**53 + 1
CLEAN = f'id,title,genre,clicks\n10,"Up, Up",kids,1.5\n{BIG},Émile,drama,0\n-3,"A ""B""",kids,20\n'
EXPECTED = ([10, BIG, -3], ["Up, Up", "Émile", 'A "B"'], ["kids", "drama", "kids"], [1.5, 0, 20])


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        if isinstance(content, dict):
            pq.write_table(pa.table(content), tmp_path / "items")
        else:
            (tmp_path / "items").write_bytes(content.encode(errors="surrogateescape"))
        return read_items(tmp_path / "items", **{"id": "id"} | options)

    return read


def separated(mark):
    return CLEAN.replace(",", mark).replace(f"Up{mark}", "Up,")


def flat(items):
    return items.ids.tolist(), *(c.tolist() for c in items.columns.values()), items.weights.tolist()


AS_SAVED = {
    "clean": CLEAN,
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "bars": separated("|"),
    "spaces": separated(" "),
    "header case": CLEAN.replace("id,title,genre", ' ID ,"Title",GENRE'),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n,,,\n  \n,\n"),
    "title rows": "\ufeffOur catalogue, by id\nsep=;\n\n" + separated(";"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "padded cells": CLEAN.replace("kids", " kids ").replace("10", " 10"),
    "two files joined": CLEAN.replace("-3,", "id,title,genre,clicks\n-3,"),
    "joined, with marks": CLEAN.replace("-3,", "\ufeffID,Title,Genre,Clicks\r\n\r\n-3,"),
    "tabs without quoting": separated("\t")
    .replace('"Up, Up"', "Up, Up")
    .replace('"A ""B"""', 'A "B"'),
    "parquet": dict(zip(("ID", "title", "genre", "clicks"), EXPECTED)),
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    assert flat(read(content, columns=["title", "genre"], weight="clicks")) == EXPECTED


def test_options_for_what_cannot_be_guessed(read, tmp_path):
    body = separated(";").split("\n", 1)[1].replace("1.5", "1,5")
    found = read("\ufeff" + body, id="1", columns=["2", "3"], weight="4", header=False, decimal=",")
    assert flat(found) == EXPECTED
    found = read(separated(":"), columns=["title", "genre"], weight="clicks", separator=":")
    assert flat(found) == EXPECTED
    (tmp_path / "items.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert read_items(tmp_path / "items.csv.gz", id="id").ids.tolist() == EXPECTED[0]


@pytest.mark.parametrize(
    ("cells", "column", "expected"),
    [
        ("a1 007 b", "id", ["a1", "007", "b"]),
        ("007 7", "id:string", ["007", "7"]),
        ("007 +8 9.0", "id:int", [7, 8, 9]),
        (f"{2**64} 1", "id:string", [str(2**64), "1"]),
    ],
)
def test_ids(read, cells, column, expected):
    assert read("\n".join(["id", *cells.split()]), id=column).ids.tolist() == expected


@pytest.mark.parametrize(
    ("cells", "column", "expected"),
    [
        (["10", "9"], "a", [10, 9]),
        (["10", "9"], "a:float", [10.0, 9.0]),
        (["10", "9"], "a:string", ["10", "9"]),
        (["01234", "98765"], "a", ["01234", "98765"]),
        (["10", ""], "a", [10, -1]),
        ([str(BIG), "NA", "NaN", "\\N"], "a", [BIG, -1, -1, -1]),
        (["10", "", "7.0"], "a:int", [10, -1, 7]),
        (["10", ""], "a:float", [10.0, np.nan]),
        ([str(2**64 - 1), "NA"], "a", [str(2**64 - 1), "NA"]),
        (["1.5", "", "NA", "2e3"], "a", [1.5, np.nan, np.nan, 2000.0]),
        (["NA", "None"], "a", ["NA", "None"]),
        (['"two\nlines"', "x"], "a", ["two\nlines", "x"]),
        (["1 2", "[3; 4]"], "a:vector", [[1.0, 2.0], [3.0, 4.0]]),
    ],
)
def test_the_type_of_a_column(read, cells, column, expected):
    text = "id,a\n" + "".join(f"{number},{cell}\n" for number, cell in enumerate(cells))
    assert repr(read(text, columns=[column]).columns["a"].tolist()) == repr(expected)


@pytest.mark.parametrize(
    ("column", "dtype", "expected"),
    [
        (pa.array([BIG, None]), "int64", [BIG, -1]),
        (pa.array([7, None], pa.int16()), "int16", [7, -1]),
        (pa.array([2**63, None], pa.uint64()), "uint64", [2**63, 2**64 - 1]),
        (pa.array([7, None]).dictionary_encode(), "int64", [7, -1]),
        (pa.array([Decimal(BIG), None], pa.decimal128(20)), "int64", [BIG, -1]),
        (pa.array([Decimal("2.50"), Decimal(3)]), "float64", [2.5, 3.0]),
        (pa.array([[Decimal(BIG)], [Decimal(1)]]), "int64", [[BIG], [1]]),
        (pa.array(["7", None], pa.string_view()), "string", ["7", ""]),
    ],
)
def test_neither_a_null_nor_a_decimal_changes_a_type_or_a_value(read, column, dtype, expected):
    found = read({"id": [1, 2], "a": column}, columns="a").columns["a"]
    assert (str(found.dtype), found.tolist()) == (dtype, expected)


def test_decimal_ids_are_exact(read):
    ids = pa.array([Decimal(BIG), Decimal(0)], pa.decimal128(38, 10))
    assert read({"id": ids}, id="id:int").ids.tolist() == [BIG, 0]
    assert read({"id": ids.cast(pa.decimal128(20))}).ids.tolist() == [BIG, 0]


TITLES = [
    ['"Big sale on pans', "Oak stool", 'Screen 27"', "Rug"],
    ['"Heroes"', "Low", "Lodger"],
    ['"Weird Al" Yankovic', "Devo"],
    ['"Hello, Dolly!"', "Monsters, Inc."],
    ['"Never again', '"Best" soup'],
]


@pytest.mark.parametrize("titles", TITLES, ids=lambda titles: titles[0])
@pytest.mark.parametrize("separator", ["\t", "|"])
@pytest.mark.parametrize("quoting", [None, csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL])
@pytest.mark.parametrize("header", [True, False])
def test_quotes_in_titles_survive_with_or_without_quoting(read, titles, separator, quoting, header):
    rows = [[number, title, "shelf"] for number, title in enumerate(titles)]
    rows, file = [["id", "title", "shelf"]] * header + rows, io.StringIO()
    if quoting is None:
        file.writelines(separator.join(map(str, row)) + "\n" for row in rows)
    else:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    id, title = ("id", "title") if header else ("1", "2")
    found = read(file.getvalue(), id=id, columns=title, header=header, separator=separator)
    assert found.ids.tolist() == list(range(len(titles)))
    assert found.columns[title].tolist() == titles


def test_the_option_settles_what_quotes_are(read):
    text = 'id,title\n1,"Big sale\n2,Screen 27"\n'
    assert read(text, quotes=False).ids.tolist() == [1, 2]
    assert read(text, quotes=True).ids.tolist() == [1]
    assert read('id,a\n1,"Line one\nand two, too"\n2,b').ids.tolist() == [1, 2]
    found = read("7:0.5 1.5\n8:1 2\n", id="1", embedding="2", header=False, separator=":")
    assert (found.ids.tolist(), found.embeddings.tolist()) == ([7, 8], [[0.5, 1.5], [1, 2]])


NUMBERED = {"id": "1", "header": False}
VECTORS = NUMBERED | {"embedding": "2"}


@pytest.mark.parametrize("ids", [["shop:12", "shop:13"], ["Toy Story", "Apollo 13"], ["a|b", "c"]])
def test_ids_may_hold_another_separator(read, ids):
    assert read("".join(f"{id},shelf\n" for id in ids), **NUMBERED).ids.tolist() == ids


def test_parquet_types_are_kept(read):
    columns = {
        "id": ["007", "8"],
        "a": pa.array(["1", "2"]).dictionary_encode(),
        "b": np.int8([1, 2]),
    }
    found = read(columns, columns=["a", "b"])
    assert (found.ids.tolist(), found.columns["a"].tolist()) == (["007", "8"], ["1", "2"])
    assert found.columns["b"].dtype == np.int8


@pytest.mark.parametrize(
    ("content", "embedding"),
    [
        ("id,e0,e1,x\n1,0.5,-1,a\n2,1e2,3,b", "E*"),
        ("id,e0,e1,e2\n1,0.5,-1,9\n2,1e2,3,9", "e0..e1"),
        ("id,y,x\n1,-1,0.5\n2,3,100", ["x", "y"]),
        ('id,e\n1,"[0.5, -1]"\n2,100  3', "e"),
        ({"id": [1, 2], "e": [[0.5, -1], [100, 3]]}, "e"),
        ({"id": [1, 2], "e": pa.array([[0.5, -1], [100, 3]], pa.list_(pa.float32(), 2))}, "e"),
        ({"id": [1, 2], "e0": [0.5, 100], "e1": [-1, 3]}, "e*"),
    ],
)
def test_embeddings(read, content, embedding):
    assert read(content, embedding=embedding).embeddings.tolist() == [[0.5, -1], [100, 3]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('title\n\nid,a\n1,"x\ny"\n,\n2,z\n1,w', {}, "item 1 appears twice: line 4 and line 8"),
        ({"id": ["a", "b", "a"]}, {}, "item 'a' appears twice: row 1 and row 3"),
        ("id,a\n1,x\n ,y", {}, "line 3: 'id' is empty; expected an id"),
        ({"id": [1, None]}, {}, "row 2: 'id' is empty"),
        ("id\n1\n007\n3", {}, "line 3: 'id' is '007'.*'id:string'.*'id:int'"),
        ("id\n1\n9.0072E+15\n3", {}, r"line 3: 'id' is '9.0072E\+15'"),
        ({"id": [1.0, 2.0**60]}, {}, "row 2: 'id' is 1.15"),
        ("id\n1\n2\nTotal", {}, "line 4: 'id' is 'Total'"),
        (f"id\n1\n{2**63}", {}, "line 3: .* fits int64.*'id:string'"),
        ({"id": np.uint64([1, 2**63])}, {}, "row 2: .* fits int64"),
        ("id,e0,e1\n1,0,0\n2,0,NaN", {"embedding": "e*"}, "line 3: .* item 2 has nan in 'e1'"),
        ("id,e0,e1\n1,0,0\n2,,1", {"embedding": "e*"}, "line 3: .* item 2 has nan in 'e0'"),
        ("id,e\n1,0 1e99", {"embedding": "e"}, r"line 2: .* item 1 has 1e\+99"),
        ({"id": [1, 2], "e": [[0.0], [None]]}, {"embedding": "e"}, "row 2: .* item 2 has nan"),
        ("id,e\n1,0 1\n2,0 1\n3,0", {"embedding": "e"}, "line 4: .*expected 2 numbers"),
        ("id;e\n1;0,5 1,5", {"embedding": "e"}, "line 2: .*decimal"),
        ("id,e\n1,0", {"embedding": "*"}, "takes in the id column"),
        ("id;w\n1;1,5", {"weight": "w"}, "line 2: 'w' is '1,5'.*decimal mark"),
        ("id;w\n1;1.234", {"weight": "w", "decimal": ","}, "line 2: 'w' is '1.234'"),
        ("id,w\n1,-1", {"weight": "w"}, "line 2: 'w' is '-1'; expected a finite weight"),
        ("id,a\n1,1.5\n2,$3\n3,2", {"columns": "a"}, r"line 3: 'a' is '\$3'.*'a:string'"),
        ("id,a\n1,x\n2,Up, Up", {}, "line 3 has 3 cells; expected 2"),
        ('id,a\n1,"x\n2,y\n3,z', {}, "line 2 has a double quote that is not closed"),
        ("id,a\n1,x\n2,caf\udce9", {"columns": "a"}, "line 3: .*expected UTF-8"),
        ("id,a\n1,x\n2,caf\udce9,z", {}, "line 3 has 3 cells"),
        ("movie;a\n1;x", {}, r"no column is named 'id'; the columns are \['movie', 'a'\]"),
        ("Id,ID\n1,2", {}, r"'id' matches the columns \['Id', 'ID'\]"),
        ('id,a\n1,"Big sale\n2,x\n3,Screen 27"', {}, "line 2 opens .* on line 4.*--no-quotes"),
        ('id,a\n1,x\n2,"Weird Al" Yankovic', {}, "line 3 has a double quote.*--no-quotes"),
        ("id,a\nx,1\na,id\n2,y", {}, "line 3 looks like a second header"),
        ("id\nx\nid\ny", {}, "line 3 looks like a second header"),
        ("Spring,\nid,a\nx,p\nAutumn,\nid,a\ny,q", {}, "line 5 looks like a second header"),
        ("id,a\nx,p\nID,shelf\ny,q", {}, "line 3: 'id' is 'ID'; .*second header"),
        ("id,a\n1,p\nid,a\n2,q\n1,r", {}, "item 1 appears twice: line 2 and line 5"),
        ("1,p\n2,q\nid,a\n3,r", {}, "line 1 looks like a row, but is above the header"),
        ("1,Toy Story\n2,Heat", {"id": "1"}, "line 1, .* looks like a row.*--no-header"),
        ("7:0.5 1.5\n8:1.0 2.0", VECTORS, "line 1: the id would be '7:0.5'.*--separator"),
        ("7|0.5,1.5\n8|1.0,2.0", VECTORS, "the id would be .*--separator"),
        ("7 0.5,1.5\n8 1.0,2.0", VECTORS, "the id would be .*--separator"),
        ("a7:1 2\na8:3 4", VECTORS, "the id would be .*--separator"),
        ("a7: 1 2\na8: 3 4", VECTORS, "the id would be .*--separator"),
        ("id,a\n1,-1\n2,", {"columns": "a"}, "line 2: 'a' is '-1'; .*empty cells.*'a:float'"),
        (f"id,a\n1,{BIG}\n2,0.5", {"columns": "a"}, "line 2: .*a float holds exactly"),
        (f"id,a\n1,{BIG} 1", {"columns": "a:vector"}, "line 2: .*a float holds exactly"),
        ({"id": [1], "a": [BIG]}, {"columns": "a:float"}, "row 1: .*a float holds exactly"),
        ({"id": [1], "a": [Decimal(f"{BIG}.00")]}, {"columns": "a"}, "row 1: .*'a:int'"),
        ({"id": [1, 2], "a": [[BIG], [None]]}, {"columns": "a"}, "row 2: 'a' is empty"),
        ({"id": [1, 2], "a": [True, None]}, {"columns": "a"}, "row 2: .*true or false"),
        (f"id\n1\n{float(BIG)}", {"id": "id:int"}, "line 3: .*may have been rounded"),
        ({"id": np.float32([1, 2**24])}, {}, "row 2: .*may have been rounded"),
        ("id,a\n", {}, "no rows"),
        ("\n\n", {}, "is empty"),
        ("PAR1 and no more", {}, "cut short or damaged"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_is_wrong_or_ambiguous_is_named(read, content, options, message):
    with pytest.raises(InvalidArgumentError, match=f"items: .*{message}"):
        read(content, **options)
