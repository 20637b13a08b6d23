import inspect

import pytest

from jagtree import trees


@pytest.mark.parametrize("name", trees.__all__)
def test_every_export_is_listed_and_documented(name):
    exported = getattr(trees, name)
    assert name in dir(trees)
    assert exported.__name__ == name  # and not a submodule that shadows it
    assert exported.__doc__
    assert not exported.__doc__.startswith(f"{name}(")  # what a NamedTuple gets by default


def test_every_method_of_the_store_is_documented():
    methods = inspect.getmembers(trees.Store, inspect.isfunction)
    assert not [name for name, method in methods if name[0] != "_" and not method.__doc__]
