"""The documented compose stack, under the calls of its own `traffic` service."""

import json
import os
import urllib.parse

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jagtree.trees import Store
from tests.deploy.engine.docker import (
    BUILD_SECONDS,
    NAME,
    assert_answers_as_the_library_does,
    docker,
    inspect,
    logs,
    wait_until_healthy,
)
from tests.deploy.programs import DEPLOY, documented, fetch, shell
from tests.server.running import eventually
from tests.shared import ROOT

pytestmark = [pytest.mark.external, pytest.mark.timeout(2 * BUILD_SECONDS)]

FIRST, SECOND, TRAFFIC = f"{NAME}-jagtree-1", f"{NAME}-second", f"{NAME}-traffic"
VARIABLES = os.environ | {"COMPOSE_PROJECT_NAME": NAME}
PUBLISH = """
from jagtree.trees import Store, insert_items
store = Store("/data/trees")
print(store.publish("demo", insert_items(store.load("demo"), [100_000], near=[0])))
"""
READ_METRICS = """
import urllib.request
print(urllib.request.urlopen("http://127.0.0.1:9464/metrics").read().decode())
"""


def compose(*arguments):
    return docker("compose", "--file", DEPLOY / "compose.yaml", *arguments, env=VARIABLES)


@pytest.fixture(scope="module")
def token():
    """Starts the stack, and leaves its traffic running."""
    script = documented("up --build")
    script = script.replace("--rm traffic", f"--detach --name {TRAFFIC} traffic --seconds 3600")
    try:
        printed = shell(script + 'echo "$TOKEN"', cwd=ROOT, env=VARIABLES, timeout=BUILD_SECONDS)
        yield printed.split()[-1]
    finally:
        compose("--profile=traffic", "down", "--volumes", "--remove-orphans")


def prometheus_finds(expression):
    query = urllib.parse.urlencode({"query": expression})
    return json.loads(fetch(f"http://127.0.0.1:9090/api/v1/query?{query}"))["data"]["result"]


def samples_served(replica):
    # Any lost call ends the traffic, with its error.
    assert inspect(TRAFFIC)["State"]["Running"], logs(TRAFFIC)
    page = docker("exec", replica, "python", "-c", READ_METRICS)
    [calls] = [
        sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == "jagtree_calls_total"
        and sample.labels == {"method": "Sample", "status": "OK"}
    ]
    return calls


def wait_for_traffic(replica):
    before = samples_served(replica)
    eventually(lambda: samples_served(replica) > before + 20, 180)


def test_the_traffic_runs_the_image_that_up_has_built(token):
    assert inspect(TRAFFIC)["Image"] == inspect(FIRST)["Image"]


def test_the_server_is_confined(token):
    assert docker("exec", FIRST, "id", "-u") == "10001"
    limits = inspect(FIRST)["HostConfig"]
    assert limits["ReadonlyRootfs"]
    assert limits["Memory"] > 0
    assert limits["NanoCpus"] > 0


def test_prometheus_scrapes_the_calls(token):
    for method in ("Sample", "Cutoff", "Cross"):
        calls = f'rate(jagtree_calls_total{{method="{method}", status="OK"}}[1m]) > 0'
        eventually(lambda calls=calls: prometheus_finds(calls), 60)
    assert not prometheus_finds('ALERTS{alertstate="firing"}')


def test_no_call_is_lost_as_a_replica_is_killed_and_the_tree_swapped(token, tmp_path):
    compose("run", "--detach", "--no-deps", "--use-aliases", "--name", SECOND, "jagtree")
    wait_until_healthy(SECOND)
    wait_for_traffic(FIRST)
    docker("kill", FIRST)
    wait_for_traffic(SECOND)

    version = compose("run", "--rm", "--entrypoint=python", "prepare", "-c", PUBLISH)
    eventually(lambda: prometheus_finds(f'jagtree_tree_version{{version="{version}"}}'), 60)
    wait_for_traffic(SECOND)

    # The traffic is bound to the old version, which a restarted replica must load for it.
    docker("start", FIRST)
    wait_until_healthy(FIRST)
    docker("stop", SECOND)
    wait_for_traffic(FIRST)

    docker("cp", f"{FIRST}:/data/trees", tmp_path)
    assert version in docker("exec", FIRST, "jagtree", "status")
    assert_answers_as_the_library_does(Store(tmp_path / "trees").load("demo"), token)
    assert "Traceback" not in logs(FIRST) + logs(SECOND)
