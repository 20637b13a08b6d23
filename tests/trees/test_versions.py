"""The store keeps what runs need: the meaning of ids, and the versions to go back to."""

import shutil
from pathlib import Path

import pytest

from jagtree.core.errors import InvalidArgumentError, NotFoundError
from jagtree.trees import Store, build_by_category, insert_items, recluster, remove_items
from tests.trees.plain import paths

ITEMS = range(100)
TREE = build_by_category(ITEMS, [item % 7 for item in ITEMS])
REBUILT = build_by_category(ITEMS, [item % 5 for item in ITEMS])


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.publish("shop", TREE)
    return store


def add(store, item, **options):
    return store.publish("shop", insert_items(store.load("shop"), [item]), **options)


def leaf(store, item):
    return paths(store.load("shop"))[item][-1]


def test_a_publish_that_moves_items_is_refused_unless_it_says_so(store):
    moved = sum(paths(TREE)[item] != paths(REBUILT)[item] for item in ITEMS)
    with pytest.raises(InvalidArgumentError, match=f"moves {moved} of the 100 .*renumber=True"):
        store.publish("shop", REBUILT)
    with pytest.raises(InvalidArgumentError, match="moves"):
        store.publish("shop", recluster(TREE, [[item % 3] for item in ITEMS]).tree)
    with pytest.raises(InvalidArgumentError, match="has used the ids below"):
        store.publish("shop", build_by_category(range(100, 200), ITEMS))
    assert store.versions("shop") == [TREE.version]
    assert store.publish("shop", REBUILT, renumber=True) == store.current("shop")


def test_a_publish_that_moves_nothing_needs_no_option(store):
    store.publish("shop", build_by_category(ITEMS, [item % 7 for item in ITEMS], weights=ITEMS))
    store.publish("shop", remove_items(store.load("shop"), [3]))
    store.publish("shop", TREE)
    add(store, 500)
    assert len(store.versions("shop")) == 4


@pytest.mark.parametrize("damage", ["current", f"{TREE.version}.safetensors"])
def test_damage_lets_no_rebuild_through(store, damage):
    add(store, 500)
    store.rollback("shop")
    (store.folder / "shop" / damage).write_text("torn")
    with pytest.raises(InvalidArgumentError, match="moves"):
        store.publish("shop", REBUILT)
    assert store.publish("shop", TREE) == store.load("shop").version


def test_a_staged_version_waits_for_promote_and_can_be_rolled_back(store):
    assert store.publish("shop", REBUILT, current=False) == REBUILT.version
    assert store.prune("shop", keep=1) == []
    assert (store.current("shop"), store.staged("shop")) == (TREE.version, [REBUILT.version])
    with pytest.raises(InvalidArgumentError, match="promote it instead"):
        store.rollback("shop", REBUILT.version)
    assert store.promote("shop") == store.current("shop") == REBUILT.version
    with pytest.raises(InvalidArgumentError, match=r"has staged \[\]"):
        store.promote("shop")
    assert store.rollback("shop") == TREE.version


def test_a_first_version_can_be_staged(store):
    store.publish("new", TREE, current=False)
    assert (store.names(), store.names(staged=True)) == (["shop"], ["new", "shop"])
    with pytest.raises(NotFoundError, match="no current version"):
        store.load("new")
    assert store.promote("new") == store.load("new").version


def test_promote_does_not_undo_a_change_made_since_staging(store):
    staged = add(store, 500, replaces=TREE.version, current=False)
    add(store, 501)
    with pytest.raises(InvalidArgumentError, match=r"meanwhile.*force=True"):
        store.promote("shop")
    assert store.promote("shop", force=True) == staged


def test_prune_keeps_the_rollback_chain_first(store):
    abandoned = []
    for item in (501, 502):
        abandoned.append(add(store, item))
        store.rollback("shop")
    add(store, 600)
    assert store.prune("shop", keep=2, dry_run=True) == abandoned
    assert store.prune("shop") == abandoned[:1]
    assert store.rollback("shop") == TREE.version


def test_a_pinned_version_outlives_prune_and_counts_apart(store):
    assert store.pin("shop") == TREE.version
    later = [add(store, item) for item in (500, 501, 502)]
    assert store.prune("shop", keep=2) == later[:1]
    assert store.pinned("shop") == [TREE.version]
    store.unpin("shop", TREE.version)
    assert store.prune("shop", keep=2) == [TREE.version]
    with pytest.raises(NotFoundError, match="has no version"):
        store.pin("shop", TREE.version)


@pytest.mark.parametrize("pruned", [False, True])
def test_ids_of_an_abandoned_version_are_never_used_again(store, pruned):
    add(store, 500)
    taken = leaf(store, 500)
    store.rollback("shop")
    store.prune("shop", keep=1 if pruned else 3)
    for current in (True, False):
        with pytest.raises(InvalidArgumentError, match=f"501 the node id {taken}.*Store.load"):
            store.publish("shop", insert_items(TREE, [501]), current=current)
    grown = insert_items(remove_items(store.load("shop"), [0]), [501])
    store.publish("shop", grown)
    assert taken < leaf(store, 501) < grown.info().table_size


def test_publishing_an_unchanged_tree_leaves_its_file_alone(store):
    before = store.path("shop").stat()
    add(store, 500)
    store.publish("shop", TREE)
    store.publish("shop", TREE)
    after = store.path("shop").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_only_a_tree_that_is_asked_to_be_is_mapped(store):
    for mmap in (False, True):
        tree = store.load("shop", mmap=mmap)
        assert (str(store.folder) in Path("/proc/self/maps").read_text()) == mmap
        assert paths(tree) == paths(TREE)


def test_a_store_of_release_0_1_opens_whole_and_its_ids_stay_used(tmp_path):
    """Items 1 to 4 were published; item 5 was inserted as node 7, and rolled back."""
    store = Store(shutil.copytree(Path(__file__).with_name("store_format1"), tmp_path / "trees"))
    first, second = (store.load("shop", version) for version in store.versions("shop"))
    assert store.current("shop") == first.version
    assert paths(first) == {1: [0, 1, 3], 2: [0, 1, 4], 3: [0, 2, 5], 4: [0, 2, 6]}
    assert paths(second)[5][-1] == 7
    add(store, 6)
    assert leaf(store, 6) == 8
