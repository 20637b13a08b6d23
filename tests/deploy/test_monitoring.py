"""A real Prometheus, with the shipped configuration, watching a real server."""

import json
import re
import urllib.parse

import pytest
import yaml

from jagtree.client import JagtreeError, TDMClient
from tests.deploy.programs import DEPLOY, fetch, free_ports, run, running
from tests.served import scrape
from tests.shared import ROOT

pytestmark = pytest.mark.external

FOLDER = DEPLOY / "prometheus"
GROUPS = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule["expr"] for group in GROUPS for rule in group["rules"]}
DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboards" / "jagtree.json").read_text())
PANELS = {panel["title"]: panel["targets"] for panel in DASHBOARD["panels"] if "targets" in panel}


class Prometheus:
    def __init__(self, address, wait):
        self._address, self.wait = address, wait

    def ask(self, path, **parameters):
        query = urllib.parse.urlencode(parameters)
        return json.loads(fetch(f"http://{self._address}/api/v1/{path}?{query}"))["data"]

    def series(self, expression):
        """The labels of each series that has a number."""
        found = self.ask("query", query=expression)["result"]
        return [each["metric"] for each in found if each["value"][1] != "NaN"]


@pytest.fixture(scope="module")
def prometheus(stack, tmp_path_factory):
    """It has seen good calls, bad calls and a damaged tree."""
    config = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    config["global"] |= {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(FOLDER / name) for name in config["rule_files"]]
    # As discovery by annotation has it: one job of another name, which holds other programs too.
    address = f"127.0.0.1:{free_ports(1)[0]}"
    targets = [{"targets": [stack.server.metrics_address, address]}]
    config["scrape_configs"][0] |= {"job_name": "kubernetes-pods", "static_configs": targets}
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    with running(
        "prometheus",
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
    ) as wait:
        prometheus = Prometheus(address, wait)
        wait(lambda: prometheus.series("sum(up) == 2"))

        (stack.trees / "demo" / f"{'0' * 16}.safetensors").write_bytes(b"damaged")
        (stack.trees / "demo" / "current").write_text("0" * 16)
        with pytest.raises(JagtreeError), TDMClient(stack.server.address, token="wrong") as tdm:
            tdm.info()
        stack.send_traffic(seconds=2)
        wait(lambda: prometheus.series('ALERTS{alertstate="firing"}'))
        yield prometheus


def test_promtool_accepts_the_configuration():
    report = run("promtool", "check", "config", FOLDER / "prometheus.yml")
    assert f"{len(ALERTS)} rules found" in report


def test_promtool_sees_every_alert_both_firing_and_quiet():
    run("promtool", "test", "rules", FOLDER / "alerts.test.yml")
    stories = yaml.safe_load((FOLDER / "alerts.test.yml").read_text())["tests"]
    checks = [check for story in stories for check in story["alert_rule_test"]]
    seen = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert seen == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_promtool_accepts_the_metrics(stack):
    page = fetch(f"http://{stack.server.metrics_address}/metrics")
    assert "jagtree_calls_total" in page
    run("promtool", "check", "metrics", input=page)


def test_prometheus_counts_the_calls_that_the_server_counts(stack, prometheus):
    calls = scrape(stack.server)("jagtree_calls_total", method="Sample", status="OK")
    assert calls > 0
    expression = f'sum(jagtree_calls_total{{method="Sample", status="OK"}}) == {calls}'
    prometheus.wait(lambda: prometheus.series(expression))


def expanded(target):
    return target["expr"].replace("$__rate_interval", "5m").replace("$instance", ".+")


@pytest.mark.parametrize("title", PANELS)
def test_every_dashboard_query_returns_data_of_replicas_alone(stack, prometheus, title):
    for target in PANELS[title]:
        found = prometheus.series(expanded(target))
        assert found, target["expr"]
        assert {labels.get("instance") for labels in found} <= {None, stack.server.metrics_address}
        legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert all(legend <= set(labels) for labels in found)


def test_legends_leave_out_idle_methods(prometheus):
    targets = [target for panel in PANELS.values() for target in panel]
    by_method = [each for each in targets if "{{method}}" in each.get("legendFormat", "")]
    lines = [prometheus.ask("query", query=expanded(each))["result"] for each in by_method]
    shown = {line["metric"]["method"] for panel in lines for line in panel}
    assert shown == {"Info", "Sample", "Cutoff", "Cross"}


def test_the_dashboard_lists_the_replicas(stack, prometheus):
    [variable] = [each for each in DASHBOARD["templating"]["list"] if each["name"] == "instance"]
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
    assert [each[label] for each in prometheus.series(selector)] == [stack.server.metrics_address]


@pytest.mark.parametrize("name", ALERTS)
def test_every_alert_reads_metrics_that_exist(prometheus, name):
    selectors = re.findall(r"(?:jagtree|process)_\w+(?:{[^}]*})?", ALERTS[name])
    assert selectors
    assert [each for each in selectors if not prometheus.series(each)] == []


def test_the_damaged_tree_is_the_only_alert_that_fires(prometheus):
    firing = prometheus.series('ALERTS{alertstate="firing"}')
    assert [(each["alertname"], each["tree"]) for each in firing] == [
        ("JagtreeTreeLoadFailing", "demo")
    ]
    assert not prometheus.series('ALERTS{alertname="JagtreeUnavailable"}')  # not even pending
    rules = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(ALERTS, "ok")


def test_the_manual_lists_every_alert():
    page = (ROOT / "docs" / "deploy.md").read_text()
    assert set(re.findall(r"^\| `(Jagtree\w+)`", page, re.MULTILINE)) == set(ALERTS)
