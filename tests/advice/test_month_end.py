"""Reports by hardware, and the GPUs to add or retire, from made-up series in a real Prometheus.

The install is 15 minutes old. Pool vdi has one A10 of 4 replicas, which is full while five pods wait for two
minutes. Pool train has three H100s of 2 replicas, with one busy pod and two idle ones.
"""

import csv
import time

import pytest
from pytest import approx  # noqa: PT013

from gputop.util.units import GIB
from tests.advice.objects import answer, invoke, node, saved
from tests.advice.test_report import column
from tests.feeds.test_metric_stores import loaded_prometheus
from tests.lab.tools import skip_if_quick

LENGTH, SCRAPE = 900, 15
GPUS = {
    ("desk", 0): ("NVIDIA A10", 4, {"vdi/a": 2, "vdi/b": 2, "vdi/c": 2, "ml/leaker": None}),
    ("big", 0): ("NVIDIA H100 80GB HBM3", 2, {"ml/train": 20, "lab/idle-0": 20}),
    ("big", 1): ("NVIDIA H100 80GB HBM3", 2, {"lab/idle-1": 20}),
    ("big", 2): ("NVIDIA H100 80GB HBM3", 2, {}),
}


def samples(seconds):
    for name in ("desk", "big"):
        yield "node_exporter_info", f'node="{name}"', 1
    yield "node_inventory_info", 'node="desk",pool="vdi"', 1
    for (name, index), (model, replicas, pods) in GPUS.items():
        gpu = f'node="{name}",gpu="{index}",uuid="GPU-{name}{index}"'
        sizes = {key: gib or 1 + seconds / 90 for key, gib in pods.items()}
        idle = sum("idle" in key for key in pods)
        yield "gpu_info", f'{gpu},model="{model}",sharing="time-slicing"', 1
        yield "gpu_up", gpu, 1
        yield "gpu_sessions", gpu, len(pods)
        yield "gpu_memory_total_bytes", gpu, (23 if name == "desk" else 80) * GIB
        yield "gpu_memory_used_bytes", gpu, round(sum(sizes.values()) * GIB)
        yield "gpu_observed_seconds_total", gpu, seconds
        states = {"active": len(pods) - idle, "idle": idle, "free": replicas - len(pods), "unhealthy": 0}
        for state, count in states.items():
            yield "gpu_slices", f'{gpu},state="{state}"', count
        for key, gib in sizes.items():
            pod = '{},namespace="{}",pod="{}"'.format(gpu, *key.split("/"))
            yield "pod_gpu_slices", pod, 1
            yield "pod_gpu_memory_used_bytes", pod, round(gib * GIB)
            yield "pod_gpu_memory_growth_bytes_per_second", pod, 0 if pods[key] else GIB / 90
            yield (
                "pod_gpu_slice_seconds_total",
                f'{pod},state="{"idle" if "idle" in key else "active"}"',
                seconds,
            )
    for number in range(5) if 300 < seconds <= 420 else ():
        yield "pod_waiting_seconds", f'namespace="vdi",pod="waiter-{number}"', seconds - 300


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    skip_if_quick("Prometheus")
    by_name, end = {}, int(time.time()) - 5
    for seconds in range(0, LENGTH + 1, SCRAPE):
        for name, labels, value in samples(seconds):
            by_name.setdefault(name, []).append(
                f"gputop_{name}{{{labels}}} {value} {end - LENGTH + seconds}\n"
            )
    with loaded_prometheus(
        tmp_path_factory.mktemp("young"), [row for rows in by_name.values() for row in rows]
    ) as server:
        yield "--prometheus", server.url


def test_advise_counts_a_pod_that_waited_and_then_ran_once_and_a_gone_job_with_its_slices(tmp_path):
    skip_if_quick("Prometheus")
    rows, length = {}, 6 * 3600
    start = int(time.time()) - length

    def at(seconds):
        for name, model, waiter, slices in (("roomy", "A10", "late", 1), ("full", "L4", "job", 8)):
            gpu = f'node="{name}",gpu="0",uuid="GPU-{name}"'
            pods = ["a", "b", "c", *(["late"] if name == "roomy" and seconds > 1360 else [])]
            yield "node_exporter_info", f'node="{name}"', 1
            yield "gpu_info", f'{gpu},model="NVIDIA {model}",sharing="time-slicing"', 1
            yield "gpu_up", gpu, 1
            yield "gpu_memory_total_bytes", gpu, 23 * GIB
            yield "gpu_sessions", gpu, len(pods)
            for state, count in {
                "active": len(pods),
                "idle": 0,
                "free": 4 - len(pods),
                "unhealthy": 0,
            }.items():
                yield "gpu_slices", f'{gpu},state="{state}"', count
            for pod in pods:
                yield "pod_gpu_slices", f'{gpu},namespace="{name}",pod="{pod}"', 1
                yield "pod_gpu_memory_used_bytes", f'{gpu},namespace="{name}",pod="{pod}"', GIB
            if 1300 < seconds <= 1360:
                named = f'namespace="{name}",pod="{waiter}"'
                yield "pod_waiting_seconds", named, seconds - 1300
                yield "pod_requested_slices", f'{named},phase="Unscheduled"', slices

    for seconds in range(0, int(time.time()) - start - 5, 20):
        for name, labels, value in at(seconds):
            rows.setdefault(name, []).append(f"gputop_{name}{{{labels}}} {value} {start + seconds}\n")
    with loaded_prometheus(tmp_path, [row for each in rows.values() for row in each]) as server:
        models = answer("advise", "--prometheus", server.url)["models"]
    counts = [(each["peak_slices"], each["change"]) for model in models for each in model["gpu_counts"]]
    assert counts == [(4, 0), (11, 2)]


def test_every_period_that_holds_the_data_has_the_same_totals(store):
    until = "--until", int(time.time())
    reports = [
        answer("report", *store, *until, "--since", since, "--price", "8")
        for since in ("1h", "7d", "30d", "365d")
    ]
    assert column(reports[0], "cost") == approx({"vdi": 1.5, "ml": 1.5, "lab": 2})
    assert reports[0]["total"]["card_hours"] == approx(1)
    for report in reports[1:]:
        assert (report["rows"], report["total"]) == (reports[0]["rows"], reports[0]["total"])
    assert (reports[2]["seconds"], reports[2]["gaps"][0][-7:]) == (30 * 86400, "(30 d).")


def test_rows_by_model_node_and_pool_are_priced_by_model_and_add_up(store, tmp_path):
    prices = "--price", "A10=4,h100 80gb=16"
    by_model = answer("report", *store, "--by", "model", *prices)
    assert column(by_model, "cost") == approx({"NVIDIA A10": 1, "NVIDIA H100 80GB HBM3": 6})
    assert (by_model["rest"]["cost"], by_model["total"]["cost"]) == approx((6, 13))
    assert column(answer("report", *store, *prices), "cost") == approx({"vdi": 0.75, "ml": 2.25, "lab": 4})
    by_node = answer("report", *store, "--by", "node", "-n", "ml")
    assert column(by_node, "card_hours_available") == approx(
        {"desk": 0.25, "big": 0.75, "(other namespaces)": None}
    )
    assert list(column(answer("report", *store, "--by", "pool"), "pods")) == ["vdi", "(none)"]
    today = saved(tmp_path, node("big", labels={"pool": "train"}), node("desk", labels={"pool": "renamed"}))
    by_pool = answer("report", *store, "--by", "pool", "--objects", today)
    assert column(by_pool, "pods") == {"vdi": 4, "train": 3}
    assert "for some nodes: big. Their pools are taken from today's labels." in by_pool["gaps"][-1]


def test_a_model_without_a_price_has_no_cost_and_is_named(store):
    done = invoke("report", *store, "--price", "A10=4", "--price", "A100=9", "--by", "model", "-o", "csv")
    assert "The costs leave out NVIDIA H100 80GB HBM3" in done.stderr
    assert "No GPU model matches A100." in done.stderr
    assert [row["cost"] for row in csv.DictReader(done.stdout.splitlines())] == ["1.0", "", "0.0"]


def test_advise_adds_gpus_for_the_waits_retires_the_unused_and_ignores_the_leaker(store):
    desk, big = answer("advise", *store)["models"]
    assert (desk["replicas"]["advised"], desk["session"]["outliers"]) == (8, ["ml/leaker"])
    [added], [retired] = desk["gpu_counts"], big["gpu_counts"]
    assert (added["change"], added["peak_slices"], added["pending_seconds"]) == (2, 9, approx(600, abs=10))
    assert (retired["change"], retired["change_without_idle"]) == (-1, -2)
    assert retired["idle_slice_seconds"] == approx(2 * LENGTH, rel=0.1)
    assert (desk["session"]["pods"], desk["session"]["pod_seconds"]) == (3, approx(3 * LENGTH, rel=0.1))
    printed = invoke("advise", *store).stdout
    assert ("add 2" in printed, "Check again before you retire" in printed) == (True, True)
