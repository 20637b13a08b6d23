import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from jagtree.core.errors import CorruptTreeError, InvalidArgumentError, NotFoundError
from jagtree.trees import Store
from tests.trees.plain import paths, uneven_tree

TREES = [uneven_tree(seed) for seed in range(12)]
VERSIONS = [tree.version for tree in TREES]


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "trees")
    for tree in TREES[:4]:
        store.publish("shop", tree, renumber=True)
    return store


def test_a_missing_folder_has_no_trees(tmp_path):
    assert Store(tmp_path / "none").names() == []
    with pytest.raises(NotFoundError, match="none yet"):
        Store(tmp_path / "none").load("shop")
    assert not list(tmp_path.iterdir())


def test_versions_are_kept_in_the_order_they_were_published(store):
    assert (store.names(), store.current("shop")) == (["shop"], VERSIONS[3])
    assert store.versions("shop") == VERSIONS[:4]
    assert paths(store.load("shop")) == paths(TREES[3])
    assert paths(store.load("shop", VERSIONS[1])) == paths(TREES[1])
    assert store.size("shop", VERSIONS[1]) == len(store.path("shop", VERSIONS[1]).read_bytes())
    assert (
        store.publish("shop", TREES[1], renumber=True)
        == store.publish("shop", TREES[1], renumber=True)
        == VERSIONS[1]
    )
    assert store.versions("shop") == [VERSIONS[at] for at in (0, 2, 3, 1)]
    assert store.previous("shop") == VERSIONS[3]


def test_rollback_skips_a_version_that_was_itself_rolled_back(store):
    assert store.rollback("shop") == VERSIONS[2]
    store.publish("shop", TREES[4], renumber=True)
    assert [store.rollback("shop") for _ in range(3)] == VERSIONS[2::-1]
    with pytest.raises(NotFoundError, match="no version from before"):
        store.rollback("shop")
    assert store.rollback("shop", VERSIONS[3]) == store.current("shop") == VERSIONS[3]


def test_prune_keeps_the_current_version_and_trees_that_are_open(store):
    opened = store.load("shop", VERSIONS[1])
    store.rollback("shop", VERSIONS[0])
    assert store.prune("shop", keep=9) == []
    assert store.prune("shop", keep=2) == VERSIONS[1:3]
    assert store.versions("shop") == [VERSIONS[0], VERSIONS[3]]
    assert paths(opened) == paths(TREES[1])
    for call in (store.load, store.size, store.rollback):
        with pytest.raises(NotFoundError, match=f"pruned.*{VERSIONS[0]}.*latest") as error:
            call("shop", VERSIONS[1])
        assert str(store.folder) not in str(error.value)


def test_an_edit_of_a_version_that_is_no_longer_current_is_refused(store):
    with pytest.raises(InvalidArgumentError, match="make the change again"):
        store.publish("shop", TREES[4], replaces=VERSIONS[2], renumber=True)
    assert store.versions("shop") == VERSIONS[:4]
    assert store.publish("shop", TREES[4], replaces=VERSIONS[3], renumber=True) == store.current(
        "shop"
    )


@pytest.mark.parametrize("name", ["", ".", "..", "../shop", "a/b", "shop\n", "a\0", "x" * 300, 7])
def test_a_name_stays_inside_the_folder(store, name):
    inner = Store(store.folder / "inner")
    inner.folder.mkdir()
    for call in (
        inner.load,
        inner.current,
        inner.versions,
        inner.size,
        inner.rollback,
        inner.prune,
    ):
        with pytest.raises(NotFoundError, match="no tree is named") as error:
            call(name)
        assert str(store.folder) not in str(error.value)
    with pytest.raises(NotFoundError):
        inner.load(name, VERSIONS[0])
    with pytest.raises(InvalidArgumentError, match="cannot be named"):
        inner.publish(name, TREES[0], renumber=True)


def test_a_version_stays_inside_its_tree(store):
    store.publish("other", TREES[5], renumber=True)
    for version in (f"../other/{VERSIONS[5]}", "", "\0", "f" * 999):
        with pytest.raises(NotFoundError, match="has no version"):
            store.load("shop", version)


def test_a_damaged_version_never_becomes_current_and_publishing_mends_it(store):
    store.path("shop", VERSIONS[2]).write_bytes(store.path("shop").read_bytes())
    with pytest.raises(CorruptTreeError, match=f"{VERSIONS[2]} of tree 'shop'.*holds version"):
        store.rollback("shop")
    assert store.current("shop") == VERSIONS[3]
    os.truncate(store.path("shop"), 1000)
    with pytest.raises(CorruptTreeError) as error:
        store.prune("shop", keep=1)
    assert str(store.folder) not in str(error.value)
    assert store.versions("shop") == VERSIONS[:4]
    store.publish("shop", TREES[3], renumber=True)
    assert paths(store.load("shop")) == paths(TREES[3])


def test_a_damaged_pointer_or_history_says_what_to_do(store):
    (store.folder / "shop" / "current").write_bytes(b"../\xff")
    with pytest.raises(CorruptTreeError, match="roll it back"):
        store.load("shop")
    store.rollback("shop", VERSIONS[1])
    (store.folder / "shop" / "history.json").write_text("[3")
    assert store.load("shop").version == VERSIONS[1]
    with pytest.raises(CorruptTreeError, match="delete it"):
        store.versions("shop")
    (store.folder / "shop" / "history.json").unlink()
    assert store.versions("shop") == sorted(VERSIONS[:4])


def test_publishers_pruners_and_readers_at_once(store):
    def work(tree):
        for _ in range(4):
            Store(store.folder).publish("shop", tree, renumber=True)
            Store(store.folder).prune("shop", keep=1)
            assert all(store.load("shop").version in VERSIONS for _ in range(3))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, TREES))
    assert store.versions("shop") == [store.current("shop")]


KILLED = """
import os, signal, sys
from jagtree.trees import Store, Tree

old, new = (Tree.from_tables([[1], [last]], [1, last], [0, 2]) for last in (2, 3))
store, outcomes = Store(sys.argv[1]), []

def publish_until(lines_left):
    def trace(frame, event, argument):
        nonlocal lines_left
        if not frame.f_globals.get("__name__", "").startswith("jagtree.trees."):
            return None
        if (lines_left := lines_left - (event == "line")) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace
    sys.settrace(trace)
    store.publish("shop", new, renumber=True)
    os._exit(0)

while True:
    store.publish("shop", old, renumber=True)
    store.prune("shop", keep=1)
    assert not list(store.folder.glob("shop/.tmp*")), "a draft was left behind"
    child = os.fork() or publish_until(len(outcomes))
    killed = os.waitpid(child, 0)[1]
    assert killed in (0, signal.SIGKILL)
    assert all(store.load("shop", version) for version in store.versions("shop"))
    outcomes.append({old.version: "o", new.version: "n"}[store.load("shop").version])
    if not killed:
        break
print("".join(outcomes))
"""


def run(*arguments):
    return subprocess.run(
        [sys.executable, "-c", *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def test_a_publish_killed_at_any_line_leaves_the_old_or_the_new_version(tmp_path):
    outcomes = run(KILLED, tmp_path).strip()
    assert outcomes.count("o") > 50
    assert set(outcomes.lstrip("o")) == {"n"}


def test_opening_a_store_or_the_commands_imports_nothing_heavy():
    loaded = run("import sys, jagtree.trees, jagtree.cli.tree; print(*sys.modules)").split()
    assert not {"torch", "numba", "pyarrow"} & set(loaded)
