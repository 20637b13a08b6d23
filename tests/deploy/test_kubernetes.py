"""The manifests, before a real API server. It has no nodes, so no pod runs."""

import base64
import json
import os
import secrets
import shlex
from pathlib import PurePosixPath

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from jagtree.client import RaggedClient, UnavailableError
from jagtree.core import RELEASE
from jagtree.server.local import LocalServer
from tests.deploy.containers import image_variables, installed, instructions, serve_options
from tests.deploy.programs import (
    DEPLOY,
    attempt,
    documented,
    fetch,
    free_ports,
    run,
    running,
    shell,
)

pytestmark = pytest.mark.external

DEVICES = {"base": "cpu", "gpu": "cuda"}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """The command for a cluster on loopback, whose default namespace allows only confined pods."""
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    store, peers, api = (f"127.0.0.1:{port}" for port in free_ports(3))
    (folder / "tokens").write_text(f"{token},tester,1,system:masters\n")
    (folder / "config").touch()  # or kubectl would read the user's own
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "key").write_bytes(key)
    etcd = running(
        "etcd",
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls=http://{store}",
        f"--advertise-client-urls=http://{store}",
        f"--listen-peer-urls=http://{peers}",
    )
    api_server = running(
        "kube-apiserver",
        f"--etcd-servers=http://{store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # it would refuse a loopback address
        f"--secure-port={api.rpartition(':')[2]}",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens",
        "--service-account-issuer=jagtree-test",
        f"--service-account-key-file={folder}/key",
        f"--service-account-signing-key-file={folder}/key",
    )
    command = [
        "kubectl",
        f"--kubeconfig={folder}/config",
        f"--cache-dir={folder}/cache",
        f"--server=https://{api}",
        f"--certificate-authority={folder}/apiserver.crt",
        f"--token={token}",
    ]
    with etcd, api_server as wait:
        wait(lambda: attempt(*command, "get", "--raw=/readyz").returncode == 0)
        policy = "pod-security.kubernetes.io/warn=restricted"
        wait(lambda: attempt(*command, "label", "namespace", "default", policy).returncode == 0)
        yield command


def apply(kubectl, manifests):
    strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
    return attempt(*kubectl, "apply", *strictly, "--filename=-", "--output=json", input=manifests)


@pytest.fixture(scope="module", params=DEVICES)
def variant(request):
    return request.param


@pytest.fixture(scope="module")
def manifests(variant):
    return run("kubectl", "kustomize", DEPLOY / "kubernetes" / variant)


@pytest.fixture(scope="module")
def objects(manifests):
    return {each["kind"]: each for each in yaml.safe_load_all(manifests)}


@pytest.fixture(scope="module")
def pod(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def container(pod):
    [container] = pod["containers"]
    return container


@pytest.fixture(scope="module")
def variables(container):
    """As a pod in the namespace `default` has them."""
    given = {each["name"]: each.get("value", "default") for each in container["env"]}
    return {name: text.replace("$(NAMESPACE)", given["NAMESPACE"]) for name, text in given.items()}


@pytest.fixture(scope="module")
def options(container, variables):
    arguments = container.get("args") or json.loads(*instructions("CMD"))
    return serve_options(arguments, image_variables(container["image"].split("-")[-1]) | variables)


def test_the_api_server_accepts_everything(kubectl, manifests):
    done = apply(kubectl, manifests)
    assert done.returncode == 0, done.stderr
    assert {each["kind"] for each in json.loads(done.stdout)["items"]} == {
        "Deployment",
        "HorizontalPodAutoscaler",
        "NetworkPolicy",
        "PersistentVolumeClaim",
        "PodDisruptionBudget",
        "Service",
    }


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("readinessProbe", "readynessProbe", "unknown field"),
        ("runAsNonRoot: true", "runAsNonRoot: false", "PodSecurity"),
    ],
)
def test_the_api_server_would_notice_a_mistake(kubectl, manifests, right, wrong, complaint):
    done = apply(kubectl, manifests.replace(right, wrong))
    assert done.returncode != 0
    assert complaint in done.stderr


def test_the_image_is_this_releases_and_fits_the_resources(variant, container, options):
    assert container["image"].endswith(f":{RELEASE}-{DEVICES[variant]}")
    assert options["device"] == DEVICES[variant]
    assert container["resources"]["limits"].get("nvidia.com/gpu", 0) == (variant == "gpu")


def test_ports_lead_to_the_server(objects, container, options):
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    assert options["listen"] == f"0.0.0.0:{ports['grpc']}"
    assert options["metrics"] == f"0.0.0.0:{ports['metrics']}"
    rules = objects["NetworkPolicy"]["spec"]["ingress"]
    assert {each["port"] for rule in rules for each in rule["ports"]} == set(ports)
    assert all(rule["from"] for rule in rules)  # a rule without one admits everybody

    service = objects["Service"]["spec"]
    assert service["clusterIP"] == "None"
    # Clients of a headless Service reach the pods directly, so no port can be remapped.
    assert {each["targetPort"]: each["port"] for each in service["ports"]} == ports


def test_everything_selects_the_deployment(objects):
    deployment = objects["Deployment"]
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert objects["Service"]["spec"]["selector"] == labels
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert objects["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"] == labels
    scaled = objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert (scaled["kind"], scaled["name"]) == ("Deployment", deployment["metadata"]["name"])


def test_the_trees_and_the_token_come_from_their_volumes(objects, pod, container, options):
    volumes = {each["name"]: each for each in pod["volumes"]}
    at = {each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]}
    claim = at[str(options["trees"])]["persistentVolumeClaim"]["claimName"]
    assert claim == objects["PersistentVolumeClaim"]["metadata"]["name"]

    token_file = PurePosixPath(options["token_file"])
    assert [item["path"] for item in at[str(token_file.parent)]["secret"]["items"]] == [
        token_file.name
    ]
    assert not options["insecure"]


def test_a_pod_has_time_to_drain(pod, container, options):
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pause + options["drain_seconds"] < pod["terminationGracePeriodSeconds"]


def test_the_server_is_left_to_derive_its_limits_from_the_pods(container, variables):
    assert {"cpu", "memory"} <= set(container["resources"]["limits"])
    assert [name for name in variables if "BYTES" in name or "THREADS" in name] == []


@pytest.mark.parametrize("variant", ["base"], indirect=True)
def test_with_the_documented_secrets_it_serves_tls_and_passes_its_probes(
    kubectl, pod, container, variables, tmp_path
):
    (tmp_path / "jagtree/secrets").mkdir(parents=True)
    (tmp_path / "jagtree/secrets/token").write_text("sesame\n")
    script = documented("kubectl create secret").replace("kubectl", shlex.join(kubectl))
    shell(script, cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)})

    # What a kubelet would mount, with tmp_path as the container's root.
    paths = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    for volume in [each for each in pod["volumes"] if "secret" in each]:
        (folder := tmp_path / paths[volume["name"]].lstrip("/")).mkdir(parents=True)
        secret = run(*kubectl, "get", "secret", volume["secret"]["secretName"], "--output=json")
        for name, content in json.loads(secret)["data"].items():
            (folder / name).write_bytes(base64.b64decode(content))
    env = {name: text.replace("/etc/", f"{tmp_path}/etc/") for name, text in variables.items()}

    with LocalServer("--device", "cpu", env=env) as server:
        probe = installed(container["readinessProbe"]["exec"]["command"])
        env = os.environ | env | {"JAGTREE_LISTEN": server.address}
        run(*probe, env=env)
        assert "on cpu" in run(*installed(["jagtree", "status"]), env=env)

        liveness = container["livenessProbe"]["httpGet"]
        address = {"grpc": server.address, "metrics": server.metrics_address}[liveness["port"]]
        assert "jagtree_ready" in fetch(f"http://{address}{liveness['path']}")

        in_the_clear = RaggedClient(server.address, token="sesame", retries=0)
        with in_the_clear, pytest.raises(UnavailableError):
            in_the_clear.server_info()
