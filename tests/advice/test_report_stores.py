"""The same week must give the same report from every store, and through every front end."""

import asyncio
import itertools
import re
import time

import pytest
from pytest import approx  # noqa: PT013

from gputop.advice.report.build import ReportQuery, ask_report
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.feeds.prometheus import retry
from gputop.util.errors import GputopError
from tests.advice.objects import answer, invoke
from tests.advice.test_report import END, column, iso, near
from tests.advice.week import backfill, week_text
from tests.lab.mock import serve
from tests.lab.prometheus import Prometheus, VictoriaMetrics
from tests.lab.store_fronts import aligning, forward, partial, refusal, strict
from tests.lab.tools import skip_if_quick

HOUR, DAY = 3600, 86400


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    skip_if_quick("Prometheus")
    folder = tmp_path_factory.mktemp("week")
    with Prometheus(folder, data_dir=backfill(folder, END)) as prometheus:
        yield prometheus


def report(url, since="7d", until=END):
    return answer("report", "--prometheus", url, "--since", since, "--until", iso(until))


@pytest.mark.parametrize(
    ("since", "until", "held"),
    [
        ("7d", END - 10 * 60, {"vdi": 167.83, "lab": 240, "ml": 12, "blind": 10}),
        ("30d", END + 4 * HOUR, {"vdi": 168, "lab": 240, "ml": 12, "blind": 10}),
        # Hours 112.5 to 122.9 of the week: one stay ends early in it, and another begins just before its end.
        ("624m", END - 2706 * 60, {"vdi": 10.4, "lab": 20.8, "ml": 1.4, "blind": 1.5}),
        ("10m", END - 47 * HOUR + 7, {"vdi": 0.17, "lab": 0.33, "ml": 0.17}),
    ],
    ids=["a week", "a month up to now", "odd steps", "one step"],
)
def test_a_front_end_that_aligns_steps_and_wants_exact_names_changes_nothing(server, since, until, held):
    with serve(strict(aligning(forward(server)))) as front:
        through = report(front.url, since, until)
    assert column(through, "slice_hours_held") == near(held)
    assert (through["end"], through["partial"]) == (iso(until).replace("+00:00", "Z"), False)
    assert len(front.requests) < 250


def test_an_answer_for_other_times_is_an_error_and_not_a_shifted_report(server):
    def shifting(request):
        if "start" in request.query:
            request.query["start"] = int(request.query["start"]) - 60
        return forward(server)(request)

    with serve(shifting) as front, pytest.raises(GputopError, match="answered for other times"):
        report(front.url)


def test_a_quarter_is_read_from_a_store_that_limits_a_query_to_32_days(server):
    # grafana/grafana#107159
    def limited(request):
        windows = re.findall(r"\[(\d+)s", request.query["query"])
        span = int(request.query.get("end", 0)) - int(request.query.get("start", 0))
        if span + max(map(int, windows), default=0) > 32 * DAY:
            return refusal("the range is over 32 days")
        return forward(server)(request)

    with serve(limited) as front:
        quarter = report(front.url, "90d")
    assert column(quarter, "slice_hours_held") == near({"vdi": 168, "lab": 240, "ml": 12, "blind": 10})
    assert quarter["covered_ratio"] == approx(158 / 24 / 90, abs=0.002)


def test_victoriametrics_gives_the_report_that_prometheus_gives(server, tmp_path):
    with VictoriaMetrics(tmp_path) as victoria:
        victoria.load(week_text(END))
        got, wanted = (report(store.url, "7d", END - 547) for store in (victoria, server))
    # The two differ in how `increase` treats the step of an exporter's restart.
    for part in ("rows", "targets", "idle_holders", "timeline"):
        assert got.pop(part) == [approx(entry, abs=0.02) for entry in wanted.pop(part)]
    for part in ("rest", "total"):
        assert got.pop(part) == approx(wanted.pop(part), abs=0.02)
    assert got == wanted


def test_a_report_survives_a_rate_limit_and_a_gateway_that_fails_now_and_then(server, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.001)
    failures = {3: (429, {"Retry-After": "0"}, b"slow down"), 9: (429, {}, b""), 20: (502, {}, b"<html>")}
    numbers = itertools.count()
    with serve(lambda request: failures.pop(next(numbers), None) or forward(server)(request)) as front:
        assert report(front.url, "1h") == report(server.url, "1h")
    assert not failures


@pytest.mark.parametrize(
    ("mark", "reason"),
    [({"warnings": ["store <eu> is down"]}, "eu"), ({"isPartial": True}, "storage nodes did not answer")],
    ids=["Thanos and Mimir", "VictoriaMetrics"],
)
def test_one_partial_answer_marks_the_report_in_every_format(server, mark, reason):
    with serve(partial(forward(server), mark, lambda promql: "energy" in promql)) as front:
        flags = ("report", "--prometheus", front.url, "--since", "10m", "--until", iso(END))
        result = answer(*flags)
        text, page, table = (invoke(*flags, *output) for output in ((), ("-o", "html"), ("-o", "csv")))
    assert (result["partial"], reason in result["gaps"][0]) == (True, True)
    for shown in (text.stdout, page.stdout):
        assert shown.index("PARTIAL") < shown.index("NAMESPACE") < shown.rindex(reason)
    assert "<eu>" not in page.stdout
    assert re.search(f"warning: .*partial data.*{reason}", table.stderr)


@pytest.mark.parametrize("mark", [{"isPartial": False}, {"warnings": ["PromQL info: not a counter?"]}])
def test_a_whole_answer_is_not_called_partial(server, mark):
    with serve(partial(forward(server), mark)) as front:
        assert report(front.url, "10m")["partial"] is False


def test_an_empty_partial_answer_does_not_blame_the_exporter(server):
    with (
        serve(partial(forward(server), {"warnings": ["no store is up"]})) as front,
        pytest.raises(GputopError, match=r"answered only in part.*no store is up"),
    ):
        report(front.url, "10m", END - 30 * DAY)


async def test_a_round_of_the_feed_does_not_wipe_a_reports_warning(server):
    def reply(request):
        if "pod_gpu_quiet_seconds{}[" in request.query["query"]:
            asyncio.run_coroutine_threadsafe(monitor.refresh(), loop).result()
        return partial(forward(server), {"isPartial": True}, lambda promql: "joules" in promql)(request)

    loop = asyncio.get_running_loop()
    with serve(reply) as front:
        async with build_monitor(Options(prometheus=front.url)) as monitor:
            assert (await ask_report(monitor, ReportQuery(seconds=600, until=END))).partial


def test_advise_says_that_its_history_is_partial(server):
    history = partial(forward(server), {"warnings": ["a store is down"]}, lambda promql: "quantile" in promql)
    with serve(strict(aligning(history))) as front:
        advice = answer("advise", "--prometheus", front.url, "--since", f"{int(time.time()) - END + DAY}s")
    assert "The usage history may be partial, and lack some sessions: a store is down" in advice["notes"]
