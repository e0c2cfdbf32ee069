import hashlib
import json
import random
import re
import resource
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.history.recording import packing
from gputop.history.recording.recorder import frame_seconds
from gputop.history.recording.writer import SEGMENT_SECONDS
from gputop.util.errors import GputopError
from gputop.util.units import GIB
from tests.advice.objects import answer, invoke, node, pod, saved
from tests.history.moments import START, ask, moment, record, sizes, view
from tests.history.views import differences, unpacked
from tests.lab.exporter import BIN, run
from tests.lab.in_process import run_here
from tests.lab.mock import serve
from tests.lab.processes import Process, free_port, wait_for
from tests.lab.tools import repeats

VERSION_1 = Path(__file__).with_name("fixtures") / "version-1.gputop"


def growing(count, step=2):
    """A leaker on node a all along, and a node b that is there from the 5th moment to the 9th."""
    for number in range(count):
        at = START + step * number
        views = [view("a", at, {"leaker": 1 + number / 64, "desk": 2})]
        yield moment(at, *views, *([view("b", at, {"job": 3})] if 5 <= number < 10 else []))


def test_each_moment_comes_back_as_it_was_across_segments_and_departures(tmp_path):
    moments = list(growing(2 * SEGMENT_SECONDS // 10 + 5, step=10))
    file = record(tmp_path / "r", moments)
    for fleet in moments:
        assert sizes(ask(file, "fleet_at", fleet.now + 9)) == sizes(fleet)
    assert ask(file, "last_seen", "job", START + 500) == [("ns/job", START + 90)]
    readings = ask(file, "readings", "b", range(START + 40, START + 110, 10))
    assert [each is not None for each in readings] == [False, *[True] * 5, False]


def test_numbers_stay_with_their_keys_when_a_store_lists_them_in_another_order(tmp_path):
    states = {"active": 3, "free": 1}, {"free": 2, "active": 5}
    file = record(
        tmp_path / "r",
        [moment(START + n, view("a", START + n, {"desk": 1}, slices=each)) for n, each in enumerate(states)],
    )
    assert tuple(ask(file, "fleet_at", START + n).nodes[0].gpus[0].slices for n in (0, 1)) == states


def test_a_pause_is_a_gap_and_not_the_moment_before_it(tmp_path):
    file = record(
        tmp_path / "r", [moment(at, view("a", at, {"p": 1})) for at in (START, START + 2, START + 600)]
    )
    with pytest.raises(GputopError, match=r"has no data for .* It runs from"):
        invoke("status", "--replay", file, "--at", START + 300)
    [_, gap] = answer("events", "--replay", file)["gaps"]
    assert gap.endswith("(10 min).")
    with pytest.raises(GputopError, match="the latest time that can be shown"):
        invoke("status", "--replay", file, "--at", START + 6000)
    assert answer("status", "--replay", file, "--at", "10m")["at"] == START


def test_a_clock_that_is_set_back_loses_no_moment(tmp_path):
    times = START, START + 2, START - 3600
    file = record(
        tmp_path / "r", [moment(at, view("a", at, {"p": size})) for size, at in enumerate(times, 1)]
    )
    assert sizes(ask(file, "fleet_at", ask(file, "span").end)) == {"a": {"p": 3}}


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.text(max_size=3)
    | st.integers(-(2**63), 2**63 - 1)
    | st.integers(-(10**12), 10**12).map(lambda n: n / 10_000),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
)


@given(VALUES, st.randoms())
def test_a_value_survives_packing_whole_or_as_a_change(value, chance):
    whole = packing.split(value)
    assert packing.join(packing.unpack_whole(packing.pack_whole(whole))) == value
    base = whole._replace(numbers=[chance.randrange(-(2**60), 2**60) for _ in whole.numbers])
    assert (
        packing.join(packing.unpack_change(packing.pack_change(whole.numbers, base.numbers), base)) == value
    )


def test_the_demo_replays_as_it_was_and_stays_marked_as_simulated(tmp_path):
    file = tmp_path / "a folder's name?" / "demo #1"
    file.parent.mkdir()
    done = invoke("record", file, "--demo", "--for", "1s")
    replayed = invoke(*shlex.split(done.stderr.splitlines()[-1])[1:])
    assert "PAST: " in replayed.stdout
    assert "DEMO (simulated data)" in replayed.stdout
    found = differences(answer("status", "--replay", file), answer("status", "--demo"))
    moving = re.compile(r"_ratio|_bytes|_watts|_celsius|_seconds|fps|_seen|throttles|/at$|/notes/|/targets/")
    assert {path: pair for path, pair in found.items() if not moving.search(path)} == {}
    assert answer("events", "--replay", file)["demo"]
    assert answer("why", "lab/notebook-new", "--replay", file)["changes"][0]["kind"] == "rename"


def test_a_recording_of_format_version_1_opens_whole():
    """The fixture is the demo's simulated night. It must never be written again."""
    assert hashlib.sha256(VERSION_1.read_bytes()).hexdigest().startswith("911f9be18e2e1471")
    flags = "--replay", VERSION_1
    events = answer("events", *flags)["events"]
    assert [each["kind"] for each in events] == ["alert", "vram", "alert", "full", "xid", *["action"] * 3]
    [xid] = [each for each in events if each["kind"] == "xid"]
    [shown] = [
        each for each in answer("status", *flags, "--at", xid["at"])["nodes"] if each["name"] == "infer-02"
    ]
    assert {
        use["workload"]: round(use["memory_used_bytes"] / GIB, 1) for use in shown["gpus"][0]["pods"]
    } == {"chat": 3.7, "speech": 1.6, "caption": 0, "backfill": 16.5}
    assert [each["last_exit"]["reason"] for each in shown["pods"] if each["crash_loop"]] == ["CUDA OOM"]
    assert answer("incident", "infer-02", *flags, "--at", xid["at"])["grew"][0]["pod"] == "ml/backfill-1228a"


def test_it_holds_no_secret_but_still_tells_a_cuda_error_and_access_without_a_slice(tmp_path):
    secret = "s3cr3t-value"
    ended = {"exitCode": 1, "reason": "Error", "message": f"{secret} CUDA error: out of memory"}
    waiting = {"reason": "CrashLoopBackOff", "message": f'exec: "{secret}"'}
    status = {
        "name": "main",
        "restartCount": 3,
        "state": {"waiting": waiting},
        "lastState": {"terminated": ended},
    }
    crashing = pod("crashing", "n", status={"phase": "Running", "containerStatuses": [status]})
    intruder = pod("intruder", "n")
    variables = (
        "NVIDIA_VISIBLE_DEVICES",
        "NVIDIA_DRIVER_CAPABILITIES",
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT",
        "KEY",
    )
    container = {
        "name": "c",
        "command": [secret],
        "args": [f"{secret}_nvenc"],
        "env": [{"name": name, "value": secret} for name in variables],
    }
    intruder["spec"] |= {"containers": [container], "initContainers": [container]}
    machine = node("n")
    for each in (intruder, machine):
        each["metadata"]["annotations"] = {"example.com/gpu-token": secret}
    objects, file = saved(tmp_path, machine, crashing, intruder), tmp_path / "r"
    invoke("record", file, "--objects", objects, "--for", "1s")
    assert secret not in unpacked(file)
    replayed = answer("status", "--replay", file)
    assert differences(replayed, answer("status", "--objects", objects)) == {}
    assert replayed["nodes"][0]["notes"] == [
        "team/crashing in a crash loop (CUDA OOM)",
        "team/intruder can reach a GPU without a slice",
    ]


@pytest.mark.parametrize("existing", ["r", "r-journal", "link"])
def test_it_never_overwrites_a_file(tmp_path, existing):
    if existing == "link":
        (tmp_path / "r").symlink_to(tmp_path / "elsewhere")
    else:
        (tmp_path / existing).write_text("mine")
    before = sorted(tmp_path.iterdir())
    with pytest.raises(GputopError, match="exists, and is never overwritten"):
        invoke("record", tmp_path / "r", "--demo", "--for", "1s")
    assert sorted(tmp_path.iterdir()) == before
    assert existing == "link" or (tmp_path / existing).read_text() == "mine"


def test_it_does_not_hold_what_a_credential_plugin_printed(tmp_path):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", "echo bad login for hunter2 >&2; exit 1"],
        "interactiveMode": "Never",
    }
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}],
        "users": [{"name": "u", "user": {"exec": plugin}}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    snapshot = msgspec.json.encode(view("a", START, {"desk": 1}).snapshot)
    with serve(lambda _: snapshot) as exporter:
        flags = "--kubeconfig", tmp_path / "config", "--exporter", exporter.url
        assert "hunter2" in run("gputop", "record", tmp_path / "r", "--for", "1s", *flags).stderr
    assert "failed with exit code 1." in " ".join(answer("status", "--replay", tmp_path / "r")["notices"])
    assert "hunter2" not in str(unpacked(tmp_path / "r"))


def test_a_recording_that_gets_no_reading_leaves_no_file(tmp_path):
    with pytest.raises(GputopError, match=r"127\.0\.0\.1"):
        invoke("record", tmp_path / "r", "--exporter", f"http://127.0.0.1:{free_port()}")
    assert not list(tmp_path.iterdir())


def test_a_cap_by_age_keeps_that_long_and_little_more(tmp_path):
    file = record(tmp_path / "r", growing(300), seconds=100)
    start, end = ask(file, "span")
    assert 100 <= end - start <= 122
    assert sizes(ask(file, "fleet_at", start))["a"]["leaker"] == 1 + (start - START) / 128
    assert ask(file, "last_seen", "job", end) == []


def test_a_cap_by_size_is_never_passed_and_keeps_the_newest(tmp_path):
    file, cap, largest = tmp_path / "r", 60_000, []

    def watched():
        for fleet in growing(500):
            yield fleet
            largest.append(file.stat().st_size)

    record(file, watched(), size_bytes=cap)
    start, end = ask(file, "span")
    assert (cap * 0.8 < max(largest) <= cap, start > START, end) == (True, True, START + 998)
    assert sizes(ask(file, "fleet_at", start))["a"]["desk"] == 2
    with pytest.raises(GputopError, match="needs more than --max-size"):
        record(tmp_path / "tiny", growing(2), size_bytes=1000)


@pytest.mark.parametrize(("nodes", "interval", "expected"), [(1, 2, 2), (1, 60, 4), (75, 2, 3), (1000, 2, 4)])
def test_frames_are_close_enough_for_a_crash_to_lose_under_five_seconds(nodes, interval, expected):
    assert frame_seconds(moment(START, *[view("a", START, {})] * nodes), interval) == expected


def frames(file):
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as database:
        return [at for [at] in database.execute("SELECT at FROM frames")]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_recorder_that_is_stopped_or_killed_loses_no_frame_that_was_seen(tmp_path, stop):
    file = tmp_path / "r"
    with Process(
        [BIN / "gputop", "record", file, "--demo"], tmp_path / "log", env={"GPUTOP_INTERVAL": "0.2"}
    ) as recorder:
        seen = wait_for(lambda: "Recording" in recorder.output() and len(found := frames(file)) > 2 and found)
        recorder.stop(stop)
        assert ("gputop --replay" in recorder.output()) == (stop == signal.SIGINT)
    assert answer("status", "--replay", file)["at"] >= seen[-1]


KILLED_IN_A_WRITE = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE parts SET data = randomblob(3000)")
os._exit(9)
"""


def test_a_write_that_was_cut_short_is_rolled_back(tmp_path):
    file = record(tmp_path / "r", growing(20))
    before = file.read_bytes()
    subprocess.run([sys.executable, "-c", KILLED_IN_A_WRITE, file], check=False)
    assert file.read_bytes() != before
    assert sizes(ask(file, "fleet_at", START + 38))["a"]["desk"] == 2
    assert (file.read_bytes(), list(tmp_path.iterdir())) == (before, [file])


def test_a_full_disk_ends_the_recorder_with_the_cause_and_the_file_opens(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    file = tmp_path / "r"
    done = run("gputop", "record", file, "--demo", env={"GPUTOP_INTERVAL": "0.1"}, preexec_fn=limit)
    assert (
        done.returncode,
        "Check the free space" in done.stderr,
        "holds the fleet up to" in done.stderr,
    ) == (1, True, True)
    assert len(answer("status", "--replay", file)["nodes"]) == 29


def changed(tmp_path, statement):
    file = shutil.copy(VERSION_1, tmp_path / "r")
    with closing(sqlite3.connect(file)) as database, database:
        database.execute(statement)
    return file


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("PRAGMA user_version = 2", "has format version 2, and this gputop reads 1. Upgrade gputop."),
        ("PRAGMA application_id = 7", "is not a gputop recording"),
        ("CREATE VIEW endless AS SELECT 1", "is not a gputop recording"),
        ("DELETE FROM frames", "holds nothing"),
        ("DROP TABLE subjects", "is damaged"),
        ("UPDATE parts SET data = substr(data, 1, 20)", "is damaged"),
        ("UPDATE parts SET data = 'text'", "is damaged"),
        ("UPDATE parts SET base = id - 1", "is damaged"),
        ("UPDATE frames SET valid_seconds = NULL", "is damaged"),
        ("UPDATE frames SET at = at * 1e200", "is damaged"),
    ],
)
def test_a_newer_or_damaged_file_gets_one_line(tmp_path, statement, expected):
    done = run_here("gputop", "status", "--replay", changed(tmp_path, statement))
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert expected in done.stderr


def test_a_damaged_list_of_tables_gets_one_line(tmp_path):
    (tmp_path / "r").write_bytes(
        VERSION_1.read_bytes().replace(b"CREATE TABLE parts", b"CREATE \xffABLE parts")
    )
    with pytest.raises(GputopError, match="is damaged"):
        answer("status", "--replay", tmp_path / "r")


@pytest.mark.parametrize("seed", repeats(range(12)))
def test_random_damage_gives_an_answer_or_an_error_and_never_a_traceback(tmp_path, seed):
    chance, data, file = random.Random(seed), bytearray(VERSION_1.read_bytes()), tmp_path / "r"
    for _ in range(4):
        place = chance.randrange(len(data))
        damaged = (
            data[:place]
            if chance.random() < 0.3
            else data[:place] + chance.randbytes(64) + data[place + 64 :]
        )
        file.write_bytes(damaged)
        for command in (["status"], ["incident", "infer-02", "-o", "json"]):
            done = run_here("gputop", *command, "--replay", file)
            assert done.returncode == 0 or done.stderr.startswith("error: ")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["record", "NEW", "--until", "03:00"], "Give its start with --since"),
        (["record", "NEW", "--since", "1h", "--for", "1h"], "Give one of them"),
        (["record", "NEW", "--since", "1h", "--local"], "comes from Prometheus or from a recording"),
        (["record", "NEW", "--demo", "--max-size", "500"], "with a unit"),
        (["record", "NEW", "--demo", "--for", "soon"], "not a duration"),
        (["record", "NEW/in/nowhere", "--demo"], "cannot be created"),
        (["status", "--replay", "NEW"], "is not a file"),
        (["status", "--replay", __file__], "is not a gputop recording"),
        (["status", "--replay", VERSION_1, "--demo"], "Leave out the other feed"),
    ],
)
def test_bad_input_gets_one_line_with_the_fix_and_creates_nothing(tmp_path, arguments, expected):
    done = run_here("gputop", *(str(each).replace("NEW", str(tmp_path / "r")) for each in arguments))
    assert (done.returncode, len(done.stderr.splitlines()), list(tmp_path.iterdir())) == (1, 1, [])
    assert expected in done.stderr
