"""Every query of every dashboard, on real Prometheus scraping the simulated fleet."""

import re

import pytest

from tests.chart.node import exporter
from tests.grafana.tables import draw, without_placeholder
from tests.grafana.test_dashboards import DASHBOARDS, PANELS
from tests.lab.exporter import BIN
from tests.lab.processes import Process, free_port, wait_for
from tests.lab.prometheus import Prometheus
from tools.generate.rule_tests import RULE_FILES

EVERYTHING = {"cluster": "", "node": ".*", "namespace": ".*", "__range": "3h"}
TABLES = [panel for panel in PANELS.values() if panel["type"] == "table"]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """The fleet is there once with no cluster label, and twice over as the cluster `twice`.

    As the cluster `sparse` it has no encoder, no idle pod and no utilisation of MIG slices.
    """
    folder = tmp_path_factory.mktemp("demo")
    guard = f"127.0.0.1:{free_port()}"
    words = [BIN / "gputop", "guard", "--demo", "--act=placement", f"--listen={guard}"]
    with exporter(folder, "--demo") as address, Process(words, folder / "guard.log"):
        copies = ({}, {"cluster": "twice", "replica": "a"}, {"cluster": "twice", "replica": "b"})
        targets = [{"targets": [address, guard], "labels": labels} for labels in copies]
        job = {"job_name": "gputop", "honor_labels": True, "static_configs": targets}
        absent = "gputop_(.*encoder.*|pod_gpu_idle);.*|gputop_slice_utilization_ratio;.+"
        sparse = job | {
            "job_name": "sparse",
            "static_configs": [{"targets": [address], "labels": {"cluster": "sparse"}}],
            "metric_relabel_configs": [
                {"source_labels": ["__name__", "mig"], "regex": absent, "action": "drop"}
            ],
        }
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "scrape_configs": [job, sparse],
        }
        with Prometheus(folder, config, rule_files=RULE_FILES) as server:
            wait_for(lambda: len(server.query("count_over_time(gputop_pods_waiting[1m]) > 2")) == 4)
            yield server


def fill(query, **chosen):
    return re.sub(r"\$(\w+)", lambda name: (EVERYTHING | chosen)[name[1]], query)


def options(prometheus, variable, **chosen):
    if query := re.fullmatch(r"query_result\((.*)\)", variable["query"]):
        # Grafana writes each series as a line, and takes the group of the variable's regex from it.
        lines = (
            "{" + ", ".join(f'{key}="{value}"' for key, value in row["metric"].items()) + "} 1"
            for row in prometheus.query(fill(query[1], **chosen))
        )
        return [re.search(variable["regex"].strip("/"), line)[1] for line in lines]
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
    reply = prometheus.client.get(
        f"/api/v1/label/{label}/values", params={"match[]": fill(selector, **chosen)}
    )
    return reply.raise_for_status().json()["data"]


def panel_value(prometheus, uid, title, **chosen):
    panel = next(panel for panel in DASHBOARDS[uid]["panels"] if panel["title"] == title)
    return prometheus.values(fill(panel["targets"][0]["expr"], **chosen))[()]


@pytest.mark.parametrize("uid", DASHBOARDS)
def test_every_variable_has_options(prometheus, uid):
    cluster, node, namespace = DASHBOARDS[uid]["templating"]["list"][1:]
    assert options(prometheus, cluster) == ["sparse", "twice"]
    for chosen in ("", "twice"):
        assert len(options(prometheus, node, cluster=chosen)) >= 12
        assert "vdi" in options(prometheus, namespace, cluster=chosen)


@pytest.mark.parametrize("cluster", ["", "twice"])
@pytest.mark.parametrize("uid", DASHBOARDS)
def test_every_query_returns_data(prometheus, uid, cluster):
    def has_data(target):
        result = without_placeholder(prometheus.query(fill(target["expr"], cluster=cluster)))
        return any(row["value"][1] != "NaN" for row in result)

    def all_have_data():
        empty[:] = [(title, target) for title, target in empty if not has_data(target)]
        assert [(title, target["refId"]) for title, target in empty] == []
        return True

    empty = [(panel["title"], target) for panel in DASHBOARDS[uid]["panels"] for target in panel["targets"]]
    wait_for(all_have_data)


def labels_of(table):
    order = table["transformations"][-1]["options"]["indexByName"]
    return [name for name in order if not name.startswith("Value")]


@pytest.fixture(
    scope="module",
    params=[{}, {"cluster": "sparse"}, {"node": "none", "namespace": "none"}],
    ids=["whole fleet", "sparse fleet", "nothing chosen"],
)
def table_results(request, prometheus):
    """Each table, with the result of each of its queries at one time."""
    now = prometheus.query("vector(0)")[0]["value"][0]
    return [
        (table, [prometheus.query(fill(target["expr"], **request.param), now) for target in table["targets"]])
        for table in TABLES
    ]


def test_every_result_that_is_merged_has_all_of_its_tables_labels(table_results):
    """Grafana's merge takes linear time only if the labels that all results share identify a row."""
    for table, results in table_results:
        for result in results:
            found = {label for series in result for label in series["metric"]}
            expected = set(labels_of(table))
            assert found == expected if len(results) > 1 else found <= expected, table["title"]


def test_grafana_draws_a_row_for_each_series_and_a_dash_for_each_unknown(table_results):
    for (table, results), drawn in zip(table_results, draw(table_results), strict=True):
        labels = labels_of(table)
        titles = table["transformations"][-1]["options"]["renameByName"].values()
        known = {
            title: {
                tuple(s["metric"].get(label, "–") for label in labels) for s in without_placeholder(result)
            }
            for title, result in zip(titles, results, strict=True)
        }
        rows = [(tuple(row.get(label, "–") for label in labels), row) for row in drawn["rows"]]
        assert sorted(key for key, _ in rows) == sorted(set().union(*known.values())), table["title"]
        for title, keys in known.items():
            assert {key for key, row in rows if row[title] != "–"} == keys, (table["title"], title)


def test_the_pods_table_keeps_its_empty_columns_and_its_units(prometheus):
    table = next(table for table in TABLES if table["title"] == "Pods")
    now = prometheus.query("vector(0)")[0]["value"][0]
    results = [prometheus.query(fill(target["expr"], cluster="sparse"), now) for target in table["targets"]]
    (drawn,) = draw([(table, results)])
    row = next(row for row in drawn["rows"] if row["namespace"] == "vdi")
    assert list(row) == [*labels_of(table), "VRAM", "Budget", "GPU", "Encoder", "Slices", "Idle for"]
    assert re.fullmatch(r"[\d.]+ [MG]iB", row["VRAM"])
    assert {(row["Encoder"], row["Idle for"]) for row in drawn["rows"]} == {("–", "–")}


def test_a_fleet_scraped_twice_counts_once_and_a_node_narrows_it(prometheus):
    gpus = prometheus.values('sum by (node) (gputop_gpu_up{cluster=""})', "node")
    assert panel_value(prometheus, "gputop-node", "GPUs up", cluster="twice") == sum(gpus.values())
    assert panel_value(prometheus, "gputop-node", "GPUs up", node=min(gpus)) == gpus[min(gpus)]


def test_every_rule_evaluates_on_the_demo(prometheus):
    groups = prometheus.client.get("/api/v1/rules").json()["data"]["groups"]
    assert {
        rule["name"]: rule.get("lastError") for g in groups for rule in g["rules"] if rule["health"] != "ok"
    } == {}
    assert len(prometheus.query("cluster:gputop_gpu_utilization:mean")) == 3
