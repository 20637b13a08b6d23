import gzip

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
        (["10", ""], "a", ["10", ""]),
        (["1.5", "", "NA", "2e3"], "a", [1.5, np.nan, np.nan, 2000.0]),
        (["NA", "None"], "a", ["NA", "None"]),
        (['"two\nlines"', "x"], "a", ["two\nlines", "x"]),
        (["1 2", "[3; 4]"], "a:vector", [[1.0, 2.0], [3.0, 4.0]]),
    ],
)
def test_the_type_of_a_column(read, cells, column, expected):
    text = "id,a\n" + "".join(f"{number},{cell}\n" for number, cell in enumerate(cells))
    assert repr(read(text, columns=[column]).columns["a"].tolist()) == repr(expected)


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
        ("id,a\n", {}, "no rows"),
        ("\n\n", {}, "is empty"),
        ("PAR1 and no more", {}, "cut short or damaged"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_is_wrong_or_ambiguous_is_named(read, content, options, message):
    with pytest.raises(InvalidArgumentError, match=f"items: .*{message}"):
        read(content, **options)
