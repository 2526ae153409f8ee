"""The dashboard and the alerts ask only for what a daemon exports."""

import json
import re
from pathlib import Path

from tests.faults.graphs import sums
from tests.faults.processes import scrape

DEPLOY = Path(__file__).parents[2] / "deploy"
ADDED_BY_PROMETHEUS = {"instance", "job"}


def test_every_query_names_metrics_and_labels_that_exist(start):
    daemon = start.daemon(start.redis().flag, "--metrics_listen=127.0.0.1:0")
    address = daemon.announced("metrics")
    daemon.stub.compile(sums(1))
    daemon.stub.stats()
    exported = {}
    for sample in scrape(address):
        name, _, labels = sample.partition("{")
        exported.setdefault(name, set()).update(re.findall(r'(\w+)="([^"]*)"', labels))

    dashboard = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    assert targets
    for target in targets:
        query = target["expr"]
        (name,) = re.findall(r"\buopd_\w+", query)
        assert name in exported, query
        assert name.endswith(("_total", "_bucket")) == bool(re.search(r"rate\(|increase\(", query))
        groups = {label for by in re.findall(r"by \((.*?)\)", query) for label in by.split(", ")}
        legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        assert groups | legend <= {label for label, _ in exported[name]} | ADDED_BY_PROMETHEUS
        assert legend <= groups or "sum" not in query
        assert set(re.findall(r'(\w+)!?="([^"]*)"', query)) <= exported[name], query

    others = json.dumps(dashboard["templating"]) + (DEPLOY / "prometheus/alerts.yaml").read_text()
    assert set(re.findall(r"\buopd_\w+", others)) <= exported.keys()
