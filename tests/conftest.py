import pytest
from hypothesis import HealthCheck, settings

from tests import emulator

if emulator.REQUESTED:
    emulator.install()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulated") and not emulator.REQUESTED:
        pytest.skip("needs EMULATED_GPU=1")


@pytest.fixture(autouse=emulator.REQUESTED)
def no_hazards():
    """A race on the emulated GPU fails the test in which it happened."""
    yield
    if hazards := emulator.take_hazards():
        pytest.fail("\n".join(hazards), pytrace=False)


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
