"""The CUDA image, as far as it can be tried without a GPU."""

import pytest

from tests.deploy.engine.docker import BUILD_SECONDS, NAME, docker, wait_until_healthy
from tests.deploy.programs import DEPLOY, attempt
from tests.shared import ROOT

pytestmark = [pytest.mark.external, pytest.mark.timeout(2 * BUILD_SECONDS)]

IMAGE = f"{NAME}:cuda"
RUN = ["run", "--rm", "--read-only", "--tmpfs=/tmp:exec", "--network=none"]
BUILD_A_MODULE = """
from triton.runtime.build import compile_module_from_src
source = '''#include <Python.h>
static PyModuleDef probe = {PyModuleDef_HEAD_INIT, "probe", "built"};
PyMODINIT_FUNC PyInit_probe(void) { return PyModule_Create(&probe); }
'''
print(compile_module_from_src(source, "probe").__doc__)
"""


@pytest.fixture(scope="module", autouse=True)
def image():
    options = [f"--file={DEPLOY}/Dockerfile", f"--tag={IMAGE}", "--build-arg=DEVICE=cuda"]
    docker("build", *options, ROOT, timeout=BUILD_SECONDS)


def test_it_can_serve_on_the_cpu():
    container = docker(*RUN, "--detach", IMAGE, "serve", "--device=cpu", "--insecure")
    try:
        wait_until_healthy(container)
        assert "on cpu" in docker("exec", container, "jagtree", "status")
    finally:
        attempt("docker", "kill", container)


def test_triton_can_build_and_load_c():
    assert docker(*RUN, "--entrypoint=python", IMAGE, "-c", BUILD_A_MODULE) == "built"


def test_without_a_gpu_it_says_so_and_does_not_serve():
    done = attempt("docker", *RUN, IMAGE, "serve", "--insecure")
    assert done.returncode == 1
    assert "no usable GPU" in done.stderr
