import os
import sys
from pathlib import Path

import pytest

from gputop.model.readings import ProcessOwner
from gputop.node.sources.procfs import ProcSource
from tests.lab.proc import ProcTree, container_id, pod_cgroup
from tests.lab.tools import unavailable

A = "3f2a9c1e-7b4d-4e8a-9c55-0d1e2f3a4b5c"
B = "11111111-2222-4333-8444-555555555555"


@pytest.fixture
def proc(tmp_path):
    return ProcTree(tmp_path)


@pytest.fixture
def source(proc):
    return ProcSource(proc.root)


def test_a_pid_is_a_pods_or_the_hosts_and_one_that_has_left_is_absent(proc, source):
    proc.add(1, A, container_id("a"), name="Xorg")
    proc.add(2, name="gdm")
    assert source.owners([1, 2, 3]) == {
        1: ProcessOwner(name="Xorg", pod_uid=A, container_id=container_id("a")),
        2: ProcessOwner(name="gdm"),
    }
    proc.remove(1)
    assert list(source.owners([1, 2])) == [2]


@pytest.mark.parametrize("name", ["python", "a) S 1 (b c", "x\ny"])
def test_a_reused_pid_is_noticed_whatever_its_name(proc, source, name):
    for uid in (A, B):
        proc.add(1, uid, name=name)
        assert source.owners([1])[1].pod_uid == uid


def test_a_process_is_looked_up_once_and_forgotten_when_no_longer_asked_for(proc, source):
    proc.add(1, A)
    source.owners([1])
    (proc.root / "1/cgroup").write_text(pod_cgroup(B))
    assert source.owners([1])[1].pod_uid == A
    source.owners([])
    assert source.owners([1])[1].pod_uid == B


def test_a_tree_with_only_cgroup_files_is_read_afresh_each_time(proc, source):
    (proc.root / "1").mkdir()
    for uid in (A, B):
        (proc.root / "1/cgroup").write_text(pod_cgroup(uid))
        assert source.owners([1]) == {1: ProcessOwner(pod_uid=uid, container_id=container_id(uid))}


def test_a_nested_pod_is_found_once_the_node_knows_it(proc, source):
    proc.add(1, cgroup=f"0::/kubepods/pod{A}/{container_id('a')}/kubepods/pod{B}/{container_id('b')}\n")
    assert source.owners([1])[1].pod_uid == A
    assert source.owners([1], {B})[1].pod_uid == B


def test_what_cannot_be_read_is_not_taken_for_the_hosts(proc, source):
    proc.add(1, cgroup="")
    (proc.root / "2/cgroup").mkdir(parents=True)
    proc.add(3, cgroup="4:memory:/\n", state="Z")
    proc.add(4, A, state="Z")
    assert list(source.owners([1, 2, 3, 4])) == [4]


def test_a_name_cannot_act_on_the_terminal(proc, source):
    proc.add(1)
    (proc.root / "1/comm").write_bytes(b"\x1b[2J\xff\n")
    assert source.owners([1])[1].name == "\ufffd[2J\ufffd"


def test_the_real_proc_names_this_process():
    if sys.platform != "linux":
        unavailable("only Linux has /proc")
    source = ProcSource(Path("/proc"))
    assert source.owners([os.getpid()])[os.getpid()].name == Path("/proc/self/comm").read_text().strip()
