import csv
import io
import re
import time
from datetime import UTC, datetime

import pytest
from pytest import approx  # noqa: PT013

from gputop.feeds.prometheus.client import Prometheus as Client
from gputop.feeds.prometheus.increase import CounterRange, increase_by_step
from gputop.feeds.prometheus.session_usage import past_sessions
from gputop.feeds.prometheus.usage_history import Period
from gputop.model.settings import PrometheusSettings
from gputop.util.errors import GputopError
from gputop.util.units import GIB
from tests.advice.objects import answer, invoke
from tests.advice.week import backfill
from tests.lab.exporter import Exporter
from tests.lab.in_process import run_here
from tests.lab.processes import wait_for
from tests.lab.prometheus import Prometheus
from tests.lab.tools import skip_if_quick
from tests.tui.driving import screen

END = int(time.time()) // 3600 * 3600 - 4 * 3600


def iso(at):
    return datetime.fromtimestamp(at, UTC).isoformat()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    skip_if_quick("Prometheus")  # Before the week of samples is written.
    folder = tmp_path_factory.mktemp("week")
    with Prometheus(folder, data_dir=backfill(folder, END)) as prometheus:
        yield prometheus


@pytest.fixture(scope="module")
def flags(server):
    return "report", "--prometheus", server.url, "--until", iso(END)


@pytest.fixture(scope="module")
def week(flags):
    return answer(*flags, "--since", "7d", "--price", "2")


def column(report, name):
    return {row["name"]: row[name] for row in report["rows"]}


def near(expected):
    """A restart loses up to one scrape, here two minutes, of each slice."""
    return approx(expected, abs=0.1)


def test_a_week_comes_to_its_known_totals_across_resets_replicas_and_an_outage(week):
    assert column(week, "slice_hours_held") == near({"vdi": 168, "lab": 240, "ml": 12, "blind": 10})
    assert column(week, "slice_hours_active") == near({"vdi": 168, "lab": 48, "ml": 12, "blind": 0})
    assert column(week, "slice_hours_idle") == near({"vdi": 0, "lab": 192, "ml": 0, "blind": 0})
    assert column(week, "gpu_hours_used") == near({"vdi": 33.6, "lab": 12, "ml": 8, "blind": None})
    assert column(week, "card_hours") == near({"vdi": 42, "lab": 60, "ml": 1.5, "blind": 1.25})
    assert column(week, "cost") == near({"vdi": 84, "lab": 120, "ml": 3, "blind": 2.5})
    assert column(week, "peak_memory_bytes") == {"vdi": 3 * GIB, "lab": 6 * GIB, "ml": 9 * GIB, "blind": None}
    assert column(week, "oom_kills") == {"vdi": 0, "lab": 3, "ml": 1, "blind": 0}


def test_energy_is_apportioned_by_busy_time_and_the_rest_makes_up_the_gpus_totals(week):
    assert column(week, "energy_kwh") == approx({"vdi": 3.36, "lab": 1.2, "ml": 1.6, "blind": None}, abs=0.02)
    for name, total in {"energy_kwh": 50.4, "card_hours": 336, "gpu_hours_used": 70.4, "cost": 672}.items():
        assert week["total"][name] == approx(total, rel=0.001)
        assert sum(row[name] or 0 for row in (*week["rows"], week["rest"])) == approx(week["total"][name])
    assert "not per pod" in week["methods"]["energy"]


def test_it_names_the_idle_holders_the_targets_and_its_gaps(week):
    [idle] = week["idle_holders"]
    assert (idle["pod"], idle["longest_quiet_seconds"]) == ("lab/notebook", 79.5 * 3600)
    met = {target["name"]: target["met_ratio"] for target in week["targets"]}
    assert met == approx({"utilization": 0.5, "sessions": 0.9, "oom": None, "scheduling": 1}, abs=0.002)
    assert week["covered_ratio"] == approx(158 / 168, abs=0.002)
    gaps = "\n".join(week["gaps"])
    assert re.findall(r"No data from .* \((.*) h\)", gaps) in (["10"], ["9.9"])
    assert all(part in gaps for part in ("c (0%)", "10.0 slice-hours, usage is unknown", "for blind/x"))


def test_the_timeline_is_the_mean_of_what_was_seen_and_a_gap_is_not_zero_usage(week):
    """The steps are 4 hours long, and these run from hour 92 to hour 120."""
    around = week["timeline"][23:30]
    assert [step["slices_held"] for step in around] == near([3, 3, 3, None, 4, 3.5, 3])
    assert [step["slices_active"] for step in around] == near([1, 1, 1, None, 1, 1, 1])
    busy = [step["utilization_ratio"] for step in around]
    assert busy == approx([0.15, 0.15, None, None, 0.15, 0.15, 0.15], abs=0.01)


def test_by_workload_short_jobs_are_not_overcharged_and_a_namespace_keeps_the_total(flags, week):
    report = answer(*flags, "--by", "workload", "-n", "ml", "--price", "0.5", "--per", "slice-hour")
    held = column(report, "slice_hours_held")
    assert list(held) == ["ml/Job/job", "ml/Job/train", "(other namespaces)"]
    assert (held["ml/Job/job"], column(report, "cost")["ml/Job/job"]) == approx((10, 5))
    assert report["total"]["slice_hours_held"] == week["total"]["slice_hours_held"]


def test_by_label_as_csv_keeps_a_formula_from_running(flags):
    done = invoke(*flags, "--by", "label:team", "-o", "csv")
    rows = {row["team"]: row for row in csv.DictReader(io.StringIO(done.stdout))}
    assert list(rows) == ["science", "'=design<b>", "(none)", "(no pod)"]
    assert float(rows["science"]["slice_hours_held"]) == near(250)
    assert rows["science"]["cost"] == rows["(no pod)"]["slice_hours_held"] == ""
    assert (rows["science"]["peak_memory_bytes"], rows["science"]["oom_kills"]) == (str(6 * GIB), "4")
    assert "No data from" in done.stderr


def test_the_html_page_is_self_contained_and_escapes_external_text(flags):
    page = invoke(*flags, "--by", "label:team", "-o", "html").stdout
    assert page.isascii()
    assert page.count("<svg") == 2
    assert "=design&lt;b&gt;" in page
    assert not re.search(r"<script|<link|src=|href=|url\(|design<b>", page)


def test_a_short_period_counts_only_its_own_part_of_each_counter(flags):
    table = " ".join(invoke(*flags, "--since", "6h", "--by", "label:cost-centre").stdout.split())
    assert "(none) 2 6.0 6.0 0.0 1.2 1.5 2.0 GiB 0.1 1" in table
    assert "No pod has the label cost-centre" in table


def test_a_period_without_series_is_an_error_and_not_a_report_of_zeros(server):
    with pytest.raises(GputopError, match="has no gputop_ series"):
        invoke("report", "--prometheus", server.url, "--until", iso(END - 30 * 86400))


async def test_sessions_are_sized_by_their_p95_which_a_short_spike_does_not_move(server):
    sessions = await past_sessions(Client(PrometheusSettings(url=server.url), None), 8 * 86400)
    [desk] = [session for session in sessions if session.workload == "desk"]
    assert (desk.uuid, desk.memory_bytes, desk.seconds / 3600) == ("GPU-a", 2 * GIB, approx(158, abs=1))


async def test_the_tui_shows_the_report_of_its_prometheus(server):
    async with screen(prometheus=server.url) as user:
        await user.press("R")
        await user.sees("Pods with the most idle slice-hours", "lab/notebook", "No data from")


def test_the_real_exporters_series_make_a_report_and_size_sessions_marked_as_a_demo(tmp_path):
    with Exporter(tmp_path, "--demo") as exporter, Prometheus(tmp_path, targets=[exporter.address]) as live:
        wait_for(lambda: live.query("count_over_time(gputop_gpu_info[5m]) > 5"))
        report = answer("report", "--prometheus", live.url, "--since", "10m")
        advice = answer("advise", "--prometheus", live.url, "--since", "10m", "-n", "vdi")
    assert report["demo"]
    assert column(report, "pods")["vdi"] == 24
    assert 0 < column(report, "gpu_hours_used")["vdi"] < column(report, "slice_hours_held")["vdi"]
    assert 0 < column(report, "energy_kwh")["vdi"] < report["total"]["energy_kwh"]
    [session] = [capacity["session"] for capacity in advice["models"] if capacity["session"]["pods"]]
    assert (advice["demo"], session["pods"], session["pod_seconds"] > 0) == (True, 24, True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--exporter", "http://127.0.0.1:1"], "needs history"),
        (["--since", "7"], "with a unit"),
        (["--by", "team"], "label:KEY"),
        (["--price", "nan"], "0 or more"),
        (["--price", "1,20"], "0 or more"),
        (["--price", "A10=-1"], "A10=1.20"),
        (["--until", "yesterday"], "not a time"),
    ],
)
def test_bad_input_gets_one_line_with_the_fix(arguments, expected):
    done = run_here("gputop", "report", *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert expected in done.stderr


def test_a_counter_counts_from_zero_only_if_it_is_known_to_have_begun_in_the_period():
    assert increase_by_step({3: [CounterRange(40, 100)]}) == {3: 60}
    assert increase_by_step({3: [CounterRange(40, 100)]}, absent_in=2) == {3: 100}
    assert increase_by_step({3: [CounterRange(40, 100)]}, absent_in=0) == {1: 20, 2: 20, 3: 60}


def test_a_reset_on_the_edge_of_a_step_counts_from_zero():
    assert increase_by_step({0: [CounterRange(100, 160)], 1: [CounterRange(5, 200)]}) == {0: 60, 1: 200}


@pytest.mark.parametrize("seconds", [60, 61 * 60, 86400, 7 * 86400, 31 * 86400, 10007 * 60])
def test_the_steps_make_up_the_period_exactly(seconds):
    assert Period.ending(END, seconds).start == END - seconds
