import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One real server with default settings and the trees of `tests.served.TREES`."""
    # Imported here: the kernels' tests also run where the server's libraries are missing.
    from jagtree.server.local import LocalServer
    from jagtree.trees import Store
    from tests.served import TREES

    folder = tmp_path_factory.mktemp("trees")
    for name, tree in TREES.items():
        Store(folder).publish(name, tree)
    with LocalServer("--trees", folder) as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """An empty store that a module's tests share, each under names of its own."""
    from jagtree.trees import Store

    return Store(tmp_path_factory.mktemp("trees"))


@pytest.fixture(scope="session")
def ops(server):
    from jagtree.client import RaggedClient

    with RaggedClient(server.address) as client:
        yield client
