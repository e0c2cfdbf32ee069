"""An incident on a real control plane and Prometheus, seen afterwards from Prometheus and from recordings.

The driver and the kubelet are simulated. The exporters, the scheduler, the rules and the commands are real.
"""

import json
import shlex
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from gputop.util.errors import GputopError
from gputop.util.units import GIB, MIB
from tests.advice.objects import answer, invoke
from tests.history.views import differences, unpacked
from tests.lab.exporter import BIN, Exporter, GpuNode
from tests.lab.kubelet import holding
from tests.lab.nvml import Session
from tests.lab.processes import Process, wait_for
from tests.lab.prometheus import Prometheus
from tests.lab.standins import MANUAL, now

RULES = sorted((Path(__file__).parents[2] / "alerts/rules").glob("*.yml"))
SECRET = "hunter2-s3cr3t"
EVERYONE = ["lab/notebook", "ml/leaker", "vdi/desk-0"]


class Script:
    """Plays the incident, and keeps what `status -o json` said live after each step."""

    def __init__(self, stack, cluster, folder):
        self.cluster, self.recording, self.live = cluster, folder / "night.gputop", []
        self.node = node = stack.enter_context(GpuNode(folder, "gpu-1", cluster))
        exporter = node.start(env={"GPUTOP_PODS_UTILIZATION_WINDOW": "1s"})
        flags = "--role", "cluster", "--kubeconfig", cluster.kubeconfig
        self.exporters = exporter, stack.enter_context(Exporter(folder, *flags))
        targets = [each.address for each in self.exporters]
        self.prometheus = stack.enter_context(Prometheus(folder, targets=targets, rule_files=RULES))
        self.present = ["--kubeconfig", str(cluster.kubeconfig)]
        self.present += [f"--exporter={each.url}" for each in self.exporters]
        command = [BIN / "gputop", "record", self.recording, *self.present]
        self.recorder = stack.enter_context(Process(command, folder / "log", env={"GPUTOP_INTERVAL": "0.5"}))
        self.from_prometheus = "--prometheus", self.prometheus.url
        self.from_recording = "--replay", str(self.recording)

    def note(self, shows):
        """Wait until the step has reached the live view and both stores, and keep the live view."""

        def has_arrived():
            live = answer("status", *self.present)
            assert shows(live)
            self.assert_the_past_equals(live)
            return live

        wait_for(
            lambda: (
                self.recording.exists()
                and "Recording" in self.recorder.output()
                and self.prometheus.query("count(up) == 2")
            )
        )
        self.live.append(wait_for(lambda: attempt(has_arrived)))

    def assert_the_past_equals(self, live):
        for source in (self.from_prometheus, self.from_recording):
            past = answer("status", *source, "--at", f"{live['at']:.6f}")
            assert past["past"] == ("prometheus" if source is self.from_prometheus else "recording")
            found = differences(past, live, from_prometheus=source is self.from_prometheus)
            assert not found, f"{source[0]}: {found}"

    def act(self, *command):
        done = invoke(*command, "--yes", *self.present)
        assert done.exit_code == 0, done.output

    def exit_container(self, key, *, waiting, **terminated):
        namespace, name = key.split("/")
        self.cluster.annotate_pod(name, {MANUAL: "true"}, namespace)
        status = self.cluster.pod(name, namespace)["status"]["containerStatuses"][0]
        status |= {"restartCount": 1, "lastState": {"terminated": {"finishedAt": now(), **terminated}}}
        if waiting:
            status["state"] = {"waiting": {"reason": "CrashLoopBackOff", "message": f"back-off: {SECRET}"}}
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/status"
        self.cluster.request("PATCH", path, {"status": {"containerStatuses": [status]}})

    def play(self):
        node, cluster = self.node, self.cluster
        node.run("vdi/desk-0", slices=[0], memory_mib=3072, sm=30, encoder=12, sessions=[Session()])
        notebook = node.run("lab/notebook", slices=[1], memory_mib=2048, sm=10)
        self.note(lambda live: memory(live) == {"desk-0": 3072, "notebook": 2048})
        container = {
            "name": "main",
            "image": "example/leaker",
            "command": ["leak", f"--token={SECRET}"],
            "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": SECRET}, {"name": "KEY", "value": SECRET}],
            "resources": {"limits": {"nvidia.com/gpu": "1"}},
        }
        spec = {"spec": {"containers": [container]}, "annotations": {"example.com/config": SECRET}}
        leaker = node.run("ml/leaker", slices=[2], pod=spec, memory_mib=1024, sm=20)
        for size in (1024, 9216, 17000):
            leaker.memory_mib = size
            node.apply()
            self.note(lambda live, size=size: memory(live).get("leaker") == size)
        notebook.memory_mib, leaker.memory_mib = 0, 19000
        node.apply()
        message = f"token {SECRET}\nRuntimeError: CUDA error: out of memory"
        self.exit_container("lab/notebook", waiting=True, reason="Error", exitCode=1, message=message)
        self.exit_container("vdi/desk-0", waiting=False, reason="OOMKilled", exitCode=137)
        self.note(
            lambda live: (
                memory(live)["leaker"] == 19000
                and all(pod["restarts"] == (pod["name"] != "leaker") for pod in live["nodes"][0]["pods"])
            )
        )
        node.driver.xid(0, 31)
        self.note(lambda live: live["nodes"][0]["gpus"][0]["xids"])
        cluster.add_pod("late", namespace="ml", gpus=2, wait=False)
        self.note(lambda live: live["pending"] and live["pending"][0]["waiting_seconds"] > 5)
        self.act("cordon", "gpu-1", "--reason", "a <b>leak</b> | here")
        self.note(lambda live: not live["nodes"][0]["schedulable"])
        self.act("evict", "ml/leaker")
        node.cards[0].processes.remove(leaker)
        node.holdings.pop()
        node.apply()
        self.note(lambda live: "leaker" not in memory(live))
        cluster.kubectl("uncordon", "gpu-1")
        wait_for(lambda: cluster.pod("late", "ml")["status"]["phase"] == "Running")
        node.holdings += [holding("ml/late", f"{node.cards[0].uuid}::{number}") for number in (2, 3)]
        node.apply()
        self.note(lambda live: "late" in memory(live))


def memory(status):
    pods = (pod for node in status["nodes"] for gpu in node["gpus"] for pod in gpu["pods"])
    return {pod["name"]: (pod["memory_used_bytes"] or 0) // MIB for pod in pods}


def attempt(check):
    try:
        return check()
    except GputopError as error:  # The store has nothing yet.
        raise AssertionError(error) from None


def test_the_morning_after(cluster, tmp_path):
    with ExitStack() as stack:
        script = Script(stack, cluster, tmp_path)
        script.play()
        check_the_present_points_to_the_past(script)
        script.recorder.stop(signal.SIGKILL)
        for exporter in script.exporters:
            exporter.stop()
        copy = tmp_path / "copy.gputop"
        since = f"{script.live[0]['at'] - 3:.0f}"
        invoke("record", str(copy), "--since", since, *script.from_prometheus)
        assert len(script.live) == 10
        for live in script.live:
            script.assert_the_past_equals(live)
        for source in (script.from_prometheus, script.from_recording, ("--replay", str(copy))):
            check_events(source)
            check_why(source, script)
            check_incident(source, script)
    assert SECRET not in unpacked(script.recording)


def check_the_present_points_to_the_past(script):
    with pytest.raises(GputopError, match=r"no longer exists\. It was last seen at") as gone:
        invoke("why", "ml/leaker", "--kubeconfig", str(script.cluster.kubeconfig), *script.from_prometheus)
    printed = shlex.split(str(gone.value).split("`")[1])
    assert "ml/leaker runs on gpu-1" in invoke(*printed[1:]).stdout
    assert "On it then: lab/notebook, ml/leaker, vdi/desk-0\n" in invoke("status", *script.present).stdout
    without_prometheus = answer("events", *script.present)
    assert {"Cordoned", "Evicted"} <= {event["name"] for event in without_prometheus["events"]}
    assert "Without Prometheus" in without_prometheus["gaps"][0]


def check_events(source):
    events = answer("events", *source)["events"]
    found = {
        (each["kind"], each["subject"], each["name"], each["by"]): each["pods"]
        for each in events
        if each["kind"] != "alert"
    }
    # No Event tells when kubectl uncordoned it. The leaker had just left, and the Pending pod came at once.
    assert set(found.pop(("action", "gpu-1", "Uncordoned", None))) - {"ml/late", "ml/leaker"} == {
        "lab/notebook",
        "vdi/desk-0",
    }
    assert found == {
        ("full", "gpu-1 GPU 0", "", None): EVERYONE,
        ("vram", "lab/notebook", "main", None): EVERYONE,
        ("oom", "vdi/desk-0", "main", None): EVERYONE,
        ("xid", "gpu-1 GPU 0", "31", None): EVERYONE,
        ("action", "gpu-1", "Cordoned", "admin"): EVERYONE,
        ("action", "ml/leaker", "Evicted", "admin"): EVERYONE,
    }, f"{source}: {found}"
    assert sum(each["kind"] != "alert" for each in events) == 7
    if "night" not in source[1]:  # The recorder had no Prometheus.
        assert {"GputopPodOomKilled", "GputopPodVramKilled"} <= {each["name"] for each in events}


def check_why(source, script):
    crashed = "--at", f"{script.live[5]['at'] + 1:.3f}"
    why = answer("why", "lab/notebook", *source, *crashed)
    assert [(issue["kind"], issue["caused_by"]) for issue in why["issues"][:2]] == [
        ("crash_loop", None),
        ("vram_kill", "ml/leaker"),
    ]
    assert (why["next_step"]["command"], "evict" in json.dumps(why)) == ("gputop incident gpu-1", False)
    assert answer("why", "ml/late", *source, "--at", f"{script.live[7]['at']:.3f}")["state"] == "waiting"
    with pytest.raises(GputopError, match="There is no pod 'ml/late' at "):
        invoke("why", "ml/late", *source, "--at", f"{script.live[3]['at']:.3f}")


def check_incident(source, script):
    flags = "incident", "gpu-1", *source, "--at", f"{script.live[5]['at']:.3f}", "--before", "2m"
    incident = answer(*flags)
    grower = incident["grew"][0]
    assert (grower["pod"], grower["to_bytes"]) == ("ml/leaker", 19000 * MIB)
    harms = {(harm["pod"], harm["kind"]) for harm in incident["suffered"]}
    assert {
        ("lab/notebook", "vram"),
        ("vdi/desk-0", "oom"),
        ("vdi/desk-0", "full"),
        ("ml/leaker", "evicted"),
    } <= harms
    assert not any(pod == "ml/late" for pod, _ in harms)
    assert [action["name"] for action in incident["actions"]] == ["Cordoned", "Evicted", "Uncordoned"]
    assert set(incident["charts"][0]["pods"]["vdi/desk-0"]) - {None} == {3 * GIB}
    assert r"a \<b\>leak\</b\> \| here" in invoke(*flags).stdout
    page = invoke(*flags, "-o", "html").stdout
    assert ("&lt;b&gt;leak" in page, "<b>" in page, "<script" in page, page.count("<svg")) == (
        True,
        False,
        False,
        3,
    )
