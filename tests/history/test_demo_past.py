"""The commands on the demo's past, and what `--at` refuses."""

import asyncio
import re
import shlex
import time

import pytest

from gputop.actions.registry import ACTIONS
from gputop.demo.night import Night
from gputop.demo.past import SimulatedPast
from gputop.model.settings import Settings
from gputop.util.errors import GputopError
from tests.advice.objects import answer, invoke
from tests.lab.in_process import run_here

LEAKER = "ml/backfill-1228a"


@pytest.fixture(autouse=True)
def _at_noon(zone):
    """So that the last 03:12 is over, whenever the tests run."""
    zone(f"NOON{time.gmtime().tm_hour - 12:+}")


def printed_commands(text):
    return [shlex.split(command) for command in re.findall(r"(?:\$ |`)gputop ([^`\n]*)", text)]


def test_the_morning_after_leads_from_a_gone_pod_to_the_incident_by_printed_commands():
    with pytest.raises(GputopError, match="no longer exists") as gone:
        invoke("--demo", "why", LEAKER.partition("/")[2])
    [why] = printed_commands(str(gone.value))
    explained = invoke(*why).stdout
    assert explained.startswith("PAST: as it was at ")
    assert f"{LEAKER} runs on infer-02, and is limited by VRAM. It is the cause" in explained
    [incident] = printed_commands(explained)
    report = invoke(*incident).stdout
    headings = re.findall(r"^## (.*)", report, re.MULTILINE)
    assert headings == [
        *(
            "At that moment",
            "Timeline",
            "Charts, stacked by pod",
            "Who grew",
            "Who suffered",
            "What was done",
        ),
        "Gaps in the data",
    ]
    assert all(part in report for part in ("DEMO", f"A {LEAKER}", "Evicted on request, by demo", "(4 min)"))


def test_the_incident_says_who_grew_who_suffered_and_where_the_data_stops():
    found = answer("--demo", "incident", "node/infer-02", "--at", "03:12")
    assert [grower["pod"] for grower in found["grew"]] == [LEAKER]
    assert [(harm["kind"], harm["pod"].split("-")[0]) for harm in found["suffered"][:2]] == [
        ("vram", "serving/caption"),
        ("evicted", "ml/backfill"),
    ]
    assert (LEAKER, "full") not in {(harm["pod"], harm["kind"]) for harm in found["suffered"]}
    memory = found["charts"][0]
    assert len(memory["total"]) == len(found["times"])
    assert [
        at - found["at"] for at, total in zip(found["times"], memory["total"], strict=True) if total is None
    ] == list(range(1080, 1320, 15))


def test_events_has_every_kind_and_can_be_narrowed():
    listed = answer("--demo", "events")
    assert (listed["version"], listed["demo"]) == (1, True)
    assert {event["kind"] for event in listed["events"]} == {
        "xid",
        "oom",
        "vram",
        "full",
        "saturation",
        "alert",
        "action",
    }
    assert [event["at"] for event in listed["events"]] == sorted(event["at"] for event in listed["events"])
    narrowed = answer("--demo", "events", "infer-02", "--since", "03:10", "--at", "03:20", "-n", "ml")[
        "events"
    ]
    assert [event["name"] for event in narrowed] == ["31", "Cordoned", "Evicted"]
    with pytest.raises(GputopError, match="There is no node 'infer-2'"):
        invoke("--demo", "events", "infer-2")


def test_status_in_the_past_has_nothing_of_the_present_and_prints_only_commands_that_look():
    shown = invoke("--demo", "status", "--at", "2h").stdout
    assert not any(
        part in shown for part in ("XID 79", "GPU 1: lost", "ml/embed", "PENDING POD", "OOM killed")
    )
    commands = printed_commands(shown)
    assert [command[3] for command in commands] == ["why"]
    assert invoke(*commands[0]).stdout.startswith("PAST: ")
    assert "PAST: " in invoke("--demo", "status", "--at", "2h", "-o", "csv").stderr
    assert answer("--demo", "status")["past"] is None


def test_the_night_is_at_the_same_time_for_every_run():
    xid_at = Night.nearest(time.time() - 9 * 3600).xid_at
    for start in (xid_at + 60, xid_at + 86000):
        timeline = asyncio.run(SimulatedPast(Settings(), start).events(xid_at - 1, xid_at + 1, "infer-02"))
        assert [event.at for event in timeline.events if event.kind == "xid"] == [xid_at]


def test_a_report_on_the_demo_adds_up_by_model():
    report = answer(
        "--demo", "report", "--by", "model", "--price", "1", "--price", "h100=4", "--since", "10h"
    )
    rows = {row["name"]: row for row in report["rows"]}
    assert (report["demo"], rows["NVIDIA H100 80GB HBM3"]["card_hours_available"]) == (
        True,
        pytest.approx(100, abs=0.1),
    )
    assert report["total"]["cost"] == pytest.approx(report["total"]["card_hours"] + 300, abs=0.5)


@pytest.mark.parametrize("command", [*ACTIONS, "install", "doctor", "advise", "report", "record", "pools"])
def test_a_command_on_the_present_refuses_a_past_time(command):
    bare = ("rebalance", "enforce", "apply", "install", "doctor", "advise", "report", "pools")
    arguments = [] if command in bare else ["x"]
    for words in (["--at", "20m", command], [command, "--at", ""], [command, "--replay", "file"]):
        done = run_here("gputop", "--demo", *words, *arguments)
        assert (done.returncode, done.stdout) == (1, "")
        assert "The past is read-only" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["status", "--at", "20m", "--local"], "Give --prometheus URL"),
        (["incident", "gpu-1", "--local"], "Give --prometheus URL"),
        (["status", "--demo", "--at", ""], "is not a time"),
        (["status", "--demo", "--at", "3d"], "The demo's past starts at"),
        (["incident", "infer-2", "--demo", "--at", "5h"], "Did you mean 'infer-02'"),
        (["incident", "infer-02", "--demo", "--before", "30d"], "7 days"),
        (["events", "--demo", "--since", "now"], "from a second to two years"),
    ],
)
def test_bad_input_gets_one_line_with_the_fix(arguments, expected):
    done = run_here("gputop", *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert expected in done.stderr
