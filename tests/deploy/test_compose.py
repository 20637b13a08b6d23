import os
import stat

import pytest
import yaml

from jagtree.client import JagtreeError, TDMClient
from jagtree.server.local import LocalServer
from jagtree.trees import Store
from tests.deploy.containers import (
    Uncontained,
    compose_services,
    health_check,
    image_variables,
    installed,
    serve_options,
)
from tests.deploy.programs import DEPLOY, attempt, run
from tests.served import scrape

pytestmark = pytest.mark.external

FILES = {"cpu": ["compose.yaml"], "cuda": ["compose.yaml", "compose.gpu.yaml"]}


@pytest.fixture(scope="module", params=FILES)
def device(request):
    return request.param


@pytest.fixture(scope="module")
def services(device):
    return compose_services(*FILES[device])


def server_options(services):
    server = services["jagtree"]
    builds = {each["image"]: each["build"] for each in services.values() if "build" in each}
    built_for = builds[server["image"]].get("args", {}).get("DEVICE", "cpu")
    return serve_options(server["command"], image_variables(built_for) | server["environment"])


def mounted(service, path):
    """The file of the repository that the service sees at this path."""
    [mount] = [each for each in service["volumes"] if path.startswith(each["target"])]
    return DEPLOY / path.replace(mount["target"], mount["source"], 1)


def test_the_server_takes_its_flags_and_variables(services, device):
    options = server_options(services)
    assert options["device"] == device
    assert options["token_file"]
    assert not options["insecure"]
    assert options["listen"].endswith(f":{services['jagtree']['ports'][0]['target']}")
    assert options["drain_seconds"] < int(services["jagtree"]["stop_grace_period"].rstrip("s"))


def test_up_builds_every_image_of_ours(services, device):
    built = {
        each["image"] for each in services.values() if "build" in each and "profiles" not in each
    }
    assert built == {"jagtree:cpu", f"jagtree:{device}"}
    assert {services[name]["image"] for name in ("prepare", "jagtree", "traffic")} == built


def test_only_the_cuda_server_gets_a_gpu(services, device):
    with_gpu = [name for name, service in services.items() if "gpu" in str(service.get("deploy"))]
    assert with_gpu == (["jagtree"] if device == "cuda" else [])


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}
    assert "host" not in [service.get("network_mode") for service in services.values()]


def test_grafana_has_no_account(services):
    variables = services["grafana"]["environment"]
    assert variables["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert variables["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
    assert not [name for name in variables if "PASSWORD" in name]


def test_the_services_find_each_other_and_their_files(services):
    def settings(name, path):
        return yaml.safe_load(mounted(services[name], path).read_text())

    [job] = settings("prometheus", "/etc/prometheus/prometheus.yml")["scrape_configs"]
    metrics_port = server_options(services)["metrics"].rpartition(":")[2]
    assert job["static_configs"] == [{"targets": [f"jagtree:{metrics_port}"]}]

    provisioning = "/etc/grafana/provisioning"
    [source] = settings("grafana", f"{provisioning}/datasources/prometheus.yml")["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"

    [provider] = settings("grafana", f"{provisioning}/dashboards/jagtree.yml")["providers"]
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert home.startswith(provider["options"]["path"])
    assert settings("grafana", home)["panels"]


def test_the_stack_serves_its_demo_tree_to_holders_of_the_token(stack):
    stack.send_traffic(seconds=0.5)
    for method in ("Sample", "Cutoff", "Cross"):
        assert scrape(stack.server)("jagtree_calls_total", method=method, status="OK") > 0

    with pytest.raises(JagtreeError) as refusal, TDMClient(stack.server.address) as tdm:
        tdm.sample([42], negatives=1)
    assert refusal.value.status == "UNAUTHENTICATED"


def test_each_stack_has_a_token_of_its_own(stack, tmp_path):
    other = Uncontained(compose_services("compose.yaml")["prepare"], tmp_path)
    printed = other.run()
    token = (tmp_path / "data" / "token").read_text().strip()
    assert token != stack.token
    assert token not in printed
    assert stat.S_IMODE(stack.token_file.stat().st_mode) == 0o600


def test_a_second_start_keeps_the_token_and_the_tree(stack):
    history = Store(stack.trees).history("demo")
    stack.service("prepare").run()
    assert stack.token_file.read_text().strip() == stack.token
    assert Store(stack.trees).history("demo") == history


def healthy(address, variables):
    variables = os.environ | variables | {"JAGTREE_LISTEN": address}
    return attempt(*installed(health_check()), env=variables).returncode == 0


def test_the_health_check_follows_the_server(stack):
    variables = stack.service("jagtree").variables
    assert healthy(stack.server.address, variables)
    assert not healthy(stack.server.metrics_address, variables)


def test_the_health_check_passes_mutual_tls_with_the_documented_variables(tmp_path):
    cert, key = str(tmp_path / "cert"), str(tmp_path / "key")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=jagtree.test"
    run(*request.split(), "-out", cert, "-keyout", key)
    served = {"JAGTREE_TLS_CERT": cert, "JAGTREE_TLS_KEY": key, "JAGTREE_TLS_CLIENT_CA": cert}
    for_the_check = {"JAGTREE_TLS_CA": cert, "JAGTREE_TLS_SERVER_NAME": "jagtree.test"}
    with LocalServer("--device", "cpu", env=served) as server:
        assert healthy(server.address, served | for_the_check)
        assert not healthy(server.address, for_the_check)
