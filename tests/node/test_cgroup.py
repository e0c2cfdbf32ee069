import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop.node.sources.cgroup import parse_cgroup
from tests.lab.kubelet import CAPTURES

U = "3f2a9c1e-7b4d-4e8a-9c55-0d1e2f3a4b5c"
U_ = U.replace("-", "_")
INNER = "11111111-2222-4333-8444-555555555555"
H = "9d8c7b6a5f4e3d2c1b0a99887766aa55"
C = "c0ffee00" * 8
X = "dead0000" * 8
FORMS = [
    (
        f"0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{U_}.slice/"
        f"cri-containerd-{C}.scope",
        U,
        C,
    ),
    (f"0::/kubepods.slice/kubepods-pod{U_}.slice/cri-containerd-{C}.scope", U, C),
    (f"0::/kubepods/besteffort/pod{U}/{C}", U, C),
    (f"4:cpu,cpuacct:/kubepods/burstable/pod{U}/{C}", U, C),
    (f"5:memory:/kubepods/pod{U}/{C}", U, C),
    (
        f"1:name=systemd:/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{U_}.slice/"
        f"docker-{C}.scope",
        U,
        C,
    ),
    (
        f"10:pids:/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{U_}.slice/crio-{C}.scope",
        U,
        C,
    ),
    (
        f"0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{U_}.slice/"
        f"crio-{C}.scope/container",
        U,
        C,
    ),
    (f"3:memory:/kubepods/burstable/pod{U}/crio-{C}", U, C),
    (f"0::/kubepods.slice/kubepods-pod{U_}.slice/crio-conmon-{C}.scope", U, None),
    (f"5:memory:/system.slice/containerd.service/kubepods-besteffort-pod{U_}.slice:cri-containerd:{C}", U, C),
    (f"0::/kubepods/burstable/pod{U}/{C}", U, C),
    (f"5:memory:/docker/{X}/kubepods/besteffort/pod{U}/{C}", U, C),
    (
        "0::/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice/"
        f"kubelet-kubepods-besteffort-pod{U_}.slice/cri-containerd-{C}.scope",
        U,
        C,
    ),
    (f"0::/../../kubepods-burstable-pod{U_}.slice/cri-containerd-{C}.scope", U, C),
    (
        f"0::/../../../kubepods-besteffort.slice/kubepods-besteffort-pod{U_}.slice/cri-containerd-{C}.scope",
        U,
        C,
    ),
    (f"0::/../../pod{U}/{C}", U, C),
    (f"0::/../crio-{C}.scope", None, C),
    ("0::/", None, None),
    (f"0::/kubepods.slice/kubepods-pod{U_}.slice/cri-containerd-{C}.scope/user.slice/user-1000.slice", U, C),
    (f"0::/kubepods/burstable/pod{U}/{C}/docker/{X}", U, C),
    (
        f"0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{H}.slice/"
        f"cri-containerd-{C}.scope",
        H,
        C,
    ),
    (f"0::/kubepods/burstable/pod{U}/kata_{X}", U, None),
    (f"5:memory:/kata_overhead/{X}", None, None),
    (f"0::/system.slice/docker-{C}.scope", None, C),
    ("0::/system.slice/gdm.service", None, None),
]


@pytest.mark.parametrize(("line", "uid", "container"), FORMS)
def test_each_runtime_and_cgroup_driver_is_understood(line, uid, container):
    assert parse_cgroup(line + "\n") == (uid, container)


def test_on_v1_the_most_specific_line_wins():
    text = f"12:rdma:/\n11:misc:/kubepods/pod{U}\n5:memory:/kubepods/pod{U}/{C}\n0::/docker/{X}"
    assert parse_cgroup(text) == (U, C)


def test_in_nested_clusters_the_pod_that_this_node_knows_wins():
    text = f"0::/kubepods/pod{U}/{C}/kubepods/besteffort/pod{INNER}/{X}"
    assert parse_cgroup(text) == parse_cgroup(text, {U}) == (U, C)
    assert parse_cgroup(text, {INNER}) == (INNER, X)


def captured(name):
    parts = re.split(r"^# pid (\d+).*\n", (CAPTURES / "kubelet" / name).read_text(), flags=re.MULTILINE)
    return {pid: parse_cgroup(text) for pid, text in zip(parts[1::2], parts[2::2], strict=True)}


@pytest.mark.parametrize("name", ["cgroup-from-node.txt", "cgroup-from-hostpid-pod-private-cgroupns.txt"])
def test_a_real_nodes_cgroups_name_the_containers_of_its_pods(name):
    pods = [json.loads(path.read_text()) for path in (CAPTURES / "kubelet").glob("pod-gpu-*.json")]
    containers = {
        (pod["metadata"]["uid"], status["containerID"].removeprefix("containerd://"))
        for pod in pods
        for status in pod["status"]["containerStatuses"]
    }
    assert len(containers) == 4
    assert containers <= set(captured(name).values())


PIECES = st.sampled_from(["pod", U, U_, H, C, "/", ":", "\n", "-", "kata_", "conmon-", "0", "\0"]) | st.text()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(PIECES, max_size=30).map("".join))
def test_any_text_gives_ids_that_occur_in_it_or_none(text):
    uid, container = parse_cgroup(text)
    assert uid is None or f"pod{uid}" in text.replace("_", "-")
    assert container is None or (len(container) == 64 and container in text)


@pytest.mark.parametrize("piece", ["a", "pod", "pod" + "a" * 31, ":", "\n", "a" * 63 + "/"])
def test_a_megabyte_of_near_misses_gives_no_ids(piece):
    assert parse_cgroup(piece * (2**20 // len(piece))) == (None, None)
