"""Both images, built and run for real. No GPU is used, so the CUDA one serves on the CPU."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from jagtree import kernels
from jagtree.client import Ragged, RaggedClient, TDMClient
from jagtree.trees import Store
from tests.deploy.buildah import Buildah, Container
from tests.deploy.programs import DEPLOY

pytestmark = [pytest.mark.external, pytest.mark.timeout(3600)]

WATCHED = {"JAGTREE_DEVICE": "cpu", "NUMBA_DEBUG_CACHE": "1"}
LOADED, COMPILED = "[cache] data loaded", "[cache] data saved"


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    folder = tmp_path_factory.mktemp("buildah")
    try:
        buildah = Buildah(folder)
        buildah.make_base()
        yield buildah
    finally:
        shutil.rmtree(folder)  # gigabytes


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def prepared(buildah, device):
    """A container in which the demo stack's first step has run."""
    container = Container(buildah, buildah.build(device))
    shutil.copy(DEPLOY / "demo" / "prepare.py", container.root)
    container.options.append("--env=JAGTREE_TOKEN_FILE=/data/token")
    container.run("python", "/prepare.py")
    yield container
    buildah("rm", container.name)


@pytest.fixture
def container(prepared):
    """With an empty /tmp, as every new container has."""
    for left in (prepared.root / "tmp").iterdir():
        shutil.rmtree(left) if left.is_dir() else left.unlink()
    return prepared


def assert_answers_as_the_library_does(container, server):
    token = (container.root / "data" / "token").read_text().strip()
    tree, items = Store(container.root / "data" / "trees").load("demo"), np.arange(0, 100_000, 97)
    with TDMClient(server.address, seed=7, token=token) as tdm:
        nodes = tdm.sample(items, negatives=6, step=0).nodes
    assert np.array_equal(nodes, kernels.sample(tree, items, negatives=6, seed=7, step=0).nodes)

    x, y = Ragged.from_lists([[1, 2, 3], [4], []]), Ragged.from_lists([[7], [8, 9], [7]])
    with RaggedClient(server.address, token=token) as ops:
        assert ops.cutoff(x, keep=2, drop="left").kept.to_lists() == [[2, 3], [4], []]
        assert ops.cross(x, y).to_lists() == kernels.cross(x, y).to_lists()


def test_it_serves_without_root_or_compiling_and_stops_cleanly(container):
    started = time.time()
    with container.serving(**WATCHED) as server:
        assert_answers_as_the_library_does(container, server)
        assert Path(f"/proc/{server.pid}").stat().st_uid == 10001
    assert server.exit_status == 0
    assert LOADED in server.printed
    assert COMPILED not in server.printed

    # So the root can be read-only. What root owns is buildah's, such as its mount points.
    changes = {path: path.lstat() for path in container.root.rglob("*")}
    written = [path for path, it in changes.items() if it.st_mtime > started and it.st_uid != 0]
    assert {path.relative_to(container.root).parts[0] for path in written} == {"tmp"}


def test_the_health_check_passes_only_while_it_serves(container):
    _, *check = container.config["Healthcheck"]["Test"]
    with container.serving(JAGTREE_DEVICE="cpu") as server:
        container.run(*check, JAGTREE_LISTEN=server.address)
    assert container.attempt(*check, JAGTREE_LISTEN=server.address).returncode == 1


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_on_another_kind_of_processor_it_compiles_afresh(container):
    with container.serving(**WATCHED, NUMBA_CPU_NAME="generic") as server:
        assert_answers_as_the_library_does(container, server)
    assert COMPILED in server.printed
    assert LOADED not in server.printed


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_triton_can_build_and_load_c(container):
    program = (
        "from triton.runtime.build import compile_module_from_src as build\n"
        "print(build('''#include <Python.h>\n"
        'static PyModuleDef probe = {PyModuleDef_HEAD_INIT, "probe", "built"};\n'
        "PyMODINIT_FUNC PyInit_probe(void) { return PyModule_Create(&probe); }\n"
        "''', 'probe').__doc__)"
    )
    assert container.run("python", "-c", program) == "built\n"


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_without_a_gpu_it_says_so_and_does_not_serve(container):
    command = [*container.config["Entrypoint"], "serve", "--listen=127.0.0.1:0", "--metrics=off"]
    done = container.attempt(*command, CUDA_VISIBLE_DEVICES="-1")
    assert done.returncode == 1
    assert "no usable GPU" in done.stderr


def test_no_setting_of_the_build_stays_in_the_image(container):
    assert not (container.root / "etc" / "pip.conf").exists()
    assert not [variable for variable in container.config["Env"] if variable.startswith("PIP_")]
