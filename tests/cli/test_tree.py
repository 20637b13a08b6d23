import re

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from jagtree.cli.tree import app
from jagtree.core.errors import InvalidArgumentError, JagtreeError
from jagtree.trees import Store, build_by_category, build_by_kmeans
from tests.trees import writers
from tests.trees.plain import items_under, paths

HEADER = "id,genre,clicks,x,y\n"
BUILD = "build items.csv --id id --name shop --category genre --weight clicks"


def rows(items):
    return "".join(f"{item},{'ab'[item % 2]},{item},{item % 4},0\n" for item in items)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAGTREE_TREES", "trees")
    (tmp_path / "items.csv").write_text(HEADER + rows(range(8)))
    (tmp_path / "new.csv").write_text(HEADER + rows([11]))
    return Store(tmp_path / "trees")


def run(command):
    """The output, with runs of spaces made one."""
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return re.sub(" +", " ", result.output)


def siblings(tree, item):
    return items_under(tree)[paths(tree)[item][-2]]


def test_build_by_category(store):
    genres = list("abababab")
    expected = build_by_category(
        range(8), genres, branching=3, weights=range(8), attributes={"genre": genres}
    )
    assert (
        run(f"{BUILD} --branching 3") == f"Published shop {expected.version}: 8 items, 2 layers\n"
    )
    assert store.current("shop") == expected.version


def test_build_by_embeddings_into_another_folder(store):
    columns = "--id id --embedding x..y --attribute clicks:float"
    run(f"build items.csv {columns} --seed 5 --name shop --trees other")
    points, clicks = [[item % 4, 0] for item in range(8)], [float(item) for item in range(8)]
    expected = build_by_kmeans(range(8), points, seed=5, attributes={"clicks": clicks})
    assert (Store("other").current("shop"), store.names()) == (expected.version, [])


def test_a_terminal_gets_a_progress_bar(store, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "Building" in run(BUILD)
    assert "Clustering" in run("build items.csv --id id --name shop --embedding x --renumber")


def test_import_and_export(store, tmp_path):
    writers.write_records(tmp_path, writers.xdl_records())
    run("import tree.pb --name shop")
    assert paths(store.load("shop")) == writers.PATHS
    run("export shop shop.parquet")
    run("import shop.parquet --name copy")
    assert store.current("copy") == store.current("shop")
    run(f"{BUILD} --renumber")
    assert "no place for its weights" in run("export shop tables --format paddle")
    run("import tables --name copy --renumber")
    assert paths(store.load("copy")) == paths(store.load("shop"))


def test_a_failed_command_leaves_the_store_as_it_was(store, tmp_path):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in store.folder.rglob("*")}

    run(BUILD)
    before = contents()
    (tmp_path / "tree.pb").write_bytes(writers.framed(writers.paddle_records())[:-3])
    for command, message in {
        "import tree.pb --name shop": "tree.pb: record 10, at byte",
        "import tree.pb --name fresh": "cut short",
        "import items.csv --name fresh": "jagtree tree build",
        "import tree.pb --name ../up": "cannot be named",
        "build items.csv --id genre --category x --name shop": "twice: line 2 and line 4",
        "build items.csv --id id --name shop": "either --category or --embedding",
        "insert shop items.csv --id id --weight clicks": "item 0 is in the tree already",
        "insert shop new.csv --id id --embedding x": "--embedding with --known",
        "remove shop --item 99": "99, which is not an item",
        "remove shop --item x": "expected integers",
        "remove shop": "either FILE with --id, or --item",
        "recluster shop new.csv --id id --embedding x --reset r --stage": "item 0 has no embedding",
        "rollback shop": "no version from before",
        "prune fresh": "no tree is named 'fresh'",
    }.items():
        with pytest.raises(JagtreeError, match=message):
            run(command)
        assert contents() == before


@pytest.mark.parametrize(
    ("where", "beside"),
    [("--category genre", 1), ("--near x", 3), ("--embedding x..y --known items.csv", 3)],
)
def test_insert(store, where, beside):
    run(BUILD)
    assert "Embedding table: 16 rows" in run(f"insert shop new.csv --id id --weight clicks {where}")
    assert beside in siblings(store.load("shop"), 11)
    assert store.load("shop").weights[0] == sum(range(8)) + 11


def test_remove_reads_ids_as_the_tree_has_them(store):
    run("build items.csv --id id:string --name shop --category genre")
    run("insert shop new.csv --id id")
    assert "Removed 1 item." in run("remove shop new.csv --id id")
    assert "Removed 2 items." in run("remove shop --item 0 --item 7")
    assert list(paths(store.load("shop"))) == list("123456")


def test_recluster_writes_the_nodes_to_reset(store):
    run(BUILD)
    columns = "--id id --embedding x --embedding y"
    run(f"recluster shop items.csv {columns} --reset reset.parquet --renumber")
    tree, reset = store.load("shop"), pq.read_table("reset.parquet").to_pydict()
    assert siblings(tree, 3) == [3, 7]
    assert dict(zip(reset["node_id"], reset["embedding"])) == {
        node: [sum(item % 4 for item in items) / len(items), 0]
        for node, items in items_under(tree).items()
        if 1 < len(items) < 8
    }


def test_list_diff_rollback_and_prune(store):
    assert "no trees" in run("list")
    run(BUILD)
    run("remove shop --item 0 --item 2")
    old, new = store.versions("shop")
    assert re.search(f"shop {new} 2 .* 6 items, 3 layers", run("list"))
    assert re.search(rf"\* {new} .*\n {old} .* 8 items", run("list shop"))
    assert "removed items 2 0, 2" in run("diff shop")
    assert "added nodes 3 3, 7, 8" in run(f"diff shop {new} {old}")
    assert run("rollback shop") == f"shop is now at {old}\n"
    assert run(f"rollback shop --to {new}") == f"shop is now at {new}\n"
    assert run("prune shop --keep 1") == f"Deleted 1 version of shop\n{old}\n"
    store.path("shop").write_bytes(b"")
    assert "cannot be loaded" in run("list")


def test_a_command_that_would_move_items_refuses_before_its_work(store, monkeypatch):
    first = run(BUILD)
    assert run(BUILD) == first
    monkeypatch.setattr("jagtree.trees.build.builders.build_by_category", None)
    for command in (
        "build unread.csv --id id --name shop --embedding x",
        "recluster shop unread.csv --id id --embedding x --reset reset.parquet",
        "build new.csv --id id --name shop --category genre",
    ):
        with pytest.raises(InvalidArgumentError, match=r"moves the items.*--renumber.*--stage"):
            run(command)
    with pytest.raises(InvalidArgumentError, match="--reset is in nowhere"):
        run("recluster shop unread.csv --id id --embedding x --reset nowhere/r --stage")


def test_stage_promote_pin_and_a_dry_run(store):
    run(BUILD)
    with pytest.raises(InvalidArgumentError, match="moves 6 of the 8 items"):
        run("build items.csv --id id --name shop --category clicks")
    assert "Staged shop" in run("build items.csv --id id --name shop --category clicks --stage")
    old, new = store.versions("shop")
    assert run("pin shop") == f"Pinned shop {old}\n"
    assert re.search(rf"{new} .* staged *\n\* {old} .* pinned", run("list shop"))
    assert run("promote shop") == f"shop is now at {new}\n"
    assert run("prune shop --keep 1") == "Deleted 0 versions of shop\n"
    run(f"unpin shop {old}")
    assert run("prune shop --keep 1 --dry-run") == f"Would delete 1 version of shop\n{old}\n"
    assert store.versions("shop") == [old, new]

    run("build items.csv --id id --name fresh --category genre --stage")
    assert "no current version" in run("list")
    assert "staged" in run("list fresh")


def test_show(store):
    run(BUILD)
    shown = run("show shop --negatives 3 --depth 1")
    assert "\n 0 2 0 4 2 1\n 1 4 0 2 2 3\n 2 8 8 1 0 3\n" in shown
    assert "Sample width: 10 (7 without positives)" in shown
    assert shown.splitlines()[-1] == '└── node 2: 4 items, weight 16, genre "b"'
    assert "Sample width: 11" in run("show shop --negatives 0,1,7")
    assert re.findall(r"node (\d+)", run("show shop --item 7")) == ["0", "2", "6", "14"]
    for negatives in ("0,1,1,1", "2,1,1", "-1"):
        with pytest.raises(InvalidArgumentError, match=r"negatives.*expected"):
            run(f"show shop --negatives {negatives}")


def test_text_from_a_file_stays_text(store):
    text = "[red]:smile:[/x]\x1b[2J\u202e"
    for other in ("a", "b"):
        items = [other + text, "c"]
        tree = build_by_category(items, [0, 0], attributes={"[b]": items})
        store.publish("shop", tree, renumber=True)
    for command in ("show shop", "diff shop"):
        assert "b[red]:smile:[/x]\\x1b[2J\\u202e" in run(command)
    assert '[b] "c"' in run("show shop --item c")
