"""The public functions are written out by hand, so these tests keep the copies alike."""

import inspect
import subprocess
import sys
import typing

import pytest

from jagtree import client, kernels, trees
from jagtree.client import AsyncRaggedClient, AsyncTDMClient, Pipeline, RaggedClient, TDMClient
from jagtree.core.ops import OPS
from tests.shared import ROOT

ONLY_IN_PIPELINES = {"input", "make_ragged", "weights_of"}
TREE_CALLS = ["sample", "ancestors", "children", "attributes", "search", "choose_layers"]


def arguments(function, without=()):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in parameters if p.name not in ("self", *without)]


def summary(function):
    return inspect.getdoc(function).splitlines()[0]


def methods(kind):
    return {n: each for n, each in inspect.getmembers(kind, inspect.isfunction) if n[0] != "_"}


@pytest.mark.parametrize("name", OPS)
def test_an_op_is_the_same_everywhere(name):
    others = [] if name in ONLY_IN_PIPELINES else [kernels, RaggedClient, AsyncRaggedClient]
    for function in [getattr(owner, name) for owner in (Pipeline, *others)]:
        assert function.__name__ == name
        assert arguments(function) == arguments(OPS[name])
        assert summary(function) == summary(getattr(Pipeline, name))


@pytest.mark.parametrize("name", TREE_CALLS)
def test_a_call_on_a_tree_is_the_same_everywhere(name):
    own = ["tree", "seed", "rank", "step"]  # a client holds or counts these
    library, method = getattr(kernels, name), getattr(TDMClient, name)
    assert arguments(method, own) == arguments(library, own)
    assert summary(method) == summary(library)


@pytest.mark.parametrize("twins", [(RaggedClient, AsyncRaggedClient), (TDMClient, AsyncTDMClient)])
def test_an_asyncio_client_has_the_methods_of_the_blocking_one(twins):
    blocking, awaiting = ({n: arguments(each) for n, each in methods(t).items()} for t in twins)
    assert blocking == awaiting


@pytest.mark.parametrize("package", [client, kernels, trees])
def test_every_export_has_a_docstring(package):
    exported = {name: getattr(package, name) for name in package.__all__}
    assert [name for name, each in exported.items() if not each.__doc__] == []


@pytest.mark.parametrize("function", [kernels.sample, TDMClient.sample, Pipeline.input])
def test_annotations_can_be_evaluated(function):
    assert "dtype" in typing.get_type_hints(function)


def test_the_reference_has_each_export_and_no_internals(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/reference.py", tmp_path], check=True)
    for package in (client, kernels, trees):
        page = (tmp_path / f"{package.__name__.replace('.', '/')}.html").read_text("utf-8")
        assert [name for name in package.__all__ if f'id="{name}"' not in page] == []
        assert "stacking_key" not in page
    page = (tmp_path / "jagtree/client.html").read_text("utf-8")
    assert 'id="TDMClient.sample"' in page
    assert 'id="TDMClient.state_dict"' in page  # which it inherits
