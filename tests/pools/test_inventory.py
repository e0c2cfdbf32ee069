"""`--inventory`, with Debian's ansible-core."""

import json
import os
import shlex
import subprocess
import sys

import msgspec
import pytest

from gputop.model.k8s.objects import Node
from gputop.pools.ansible import Host, read_hosts
from gputop.pools.inventory import pools_of_inventory
from gputop.pools.pool import Sharing
from gputop.util.errors import InputError
from tests.lab.tools import tool
from tests.pools.rig import assert_in_service, offers

HOSTS = """\
desks:
  hosts:
    a:
      ansible_password: hunter2-hunter2
      gpu: yes
      reserved_cpu: "2"
      node_labels: {seat: true, floor: 3}
      node_taints:
        - {key: nvidia.com/gpu, value: "true", effect: NoSchedule}
    B.example.com: {gpu: true, gpu_replicas: "6"}
    printer: {node_labels: {ink: low}}
"""
GROUP = """\
gpu_time_slicing_enabled: true
gpu_replicas: 8
gpu_time_slice_interval: short
nvidia_driver_version: "550"
nvidia_driver_persistence: true
nvidia_device_plugin_version: v0.17.0
"""


@pytest.fixture
def inventory(tmp_path, monkeypatch):
    """The path of an inventory, with `ansible-inventory` on PATH. It is unpacked, so this Python runs it."""
    program = tool("ansible-inventory")
    packages = program.parents[1] / "lib/python3/dist-packages"
    (wrapper := tmp_path / "bin/ansible-inventory").parent.mkdir()
    words = [
        "env",
        f"PYTHONPATH={packages}",
        f"HOME={tmp_path}",
        "LC_ALL=C.UTF-8",
        sys.executable,
        str(program),
    ]
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars/desks.yml").write_text(GROUP)
    (tmp_path / "hosts.yml").write_text(HOSTS)
    return tmp_path / "hosts.yml"


def test_an_inventory_is_applied_and_checked(cluster, inventory, terminal_for):
    terminal = terminal_for("a", "b", "printer")
    done = terminal.run("apply", f"--inventory={inventory}", "--yes")
    assert offers(cluster) == {"a": 16, "b": 12, "printer": 8}
    node = cluster.node("a")
    assert node["metadata"]["labels"].items() >= {"seat": "true", "floor": "3"}.items()
    assert node["spec"]["taints"] == [{"key": "nvidia.com/gpu", "value": "true", "effect": "NoSchedule"}]
    assert "ink" not in cluster.node("printer")["metadata"]["labels"]
    reported = [line for line in done.err.splitlines() if "expected" in line or "not acted on" in line]
    assert reported == [
        "warning: On a, b, the driver's version is 535.183.01, but 550 is expected.",
        "warning: On a, the reserved CPU is 0, but 2 or more is expected.",
        "warning: These keys of the inventory are not acted on: ansible_password, gpu_time_slice_interval.",
    ]
    assert "hunter2" not in done.out + done.err + json.dumps(node)
    assert_in_service(terminal.nodes)

    saved = inventory.with_name("saved.json")
    listing = subprocess.check_output(
        ["ansible-inventory", "-i", inventory, "--list"],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    saved.write_text(listing, encoding="utf-16")
    assert "Drift: see the warnings." in terminal.run("apply", f"--inventory={saved}", "--check", code=1).out


def test_a_syntax_error_has_its_line_and_no_secret(inventory):
    inventory.write_text(HOSTS.replace("      gpu: yes", "     gpu: yes"))
    with pytest.raises(InputError, match=r"hosts.yml, line 5: Ansible cannot read it") as raised:
        read_hosts(str(inventory))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[WARNING]: no\n{"_meta": {"hostvars": {}}}', "line 1: not valid JSON"),
        ('{"_meta": {"hostvars": {}}, "desks": {"vars": {"gpu": true}}}', "without --export"),
        ('{"_meta": []}', "is not the output"),
        ("desks: {hosts: {a: }}", "Install ansible-core"),
    ],
)
def test_bad_saved_output(tmp_path, monkeypatch, text, cause):
    monkeypatch.setenv("PATH", str(tmp_path))
    (path := tmp_path / "saved").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_hosts(str(path))


def pool_of(nodes=(), name="a", **variables):
    return pools_of_inventory([Host(name, "desks", {"gpu": True} | variables)], "f", nodes)[0][0]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"gpu_time_slicing_enabled": True, "gpu_replicas": "{{ slices }}"}, "gpu_replicas: it is a Jinja"),
        ({"gpu_time_slicing_enabled": "yes"}, "gpu_replicas: it is not set"),
        ({"gpu_time_slicing_enabled": True, "gpu_replicas": 1}, "gpu_replicas: time-slicing needs 2 or more"),
        ({"nvidia_driver_version": 580.10}, "nvidia_driver_version: Ansible has read a number"),
        ({"gpu_replicas": 4}, "gpu_replicas: it is set, but"),
        ({"node_labels": {"a": {"__ansible_vault": "x"}}}, "node_labels: it is encrypted"),
        ({"node_labels": ["a=b"]}, "node_labels: it must be keys with values"),
        ({"node_taints": [{"key": "a"}]}, "node_taints: the effect ''"),
        ({"reserved_memory": "8GB"}, "reserved_memory: '8GB' is not a quantity"),
    ],
)
def test_a_bad_variable_is_named_with_its_host(variables, cause):
    with pytest.raises(InputError, match=f"^f, host a: {cause}"):
        pool_of(**variables)


def test_sharing_is_named_only_by_its_switch():
    assert pool_of().sharing is None
    assert pool_of(gpu_time_slicing_enabled="False", gpu_replicas=4).sharing == Sharing(method="none")


@pytest.mark.parametrize(
    ("name", "variables", "node"),
    [
        ("w1", {}, "w1.lan"),
        ("desk", {"ansible_host": "192.0.2.7"}, "w1.lan"),
        ("w1.other", {}, "w1.other"),
        ("w2", {}, "w2"),
    ],
)
def test_a_host_finds_its_node_only_where_that_is_unambiguous(name, variables, node):
    nodes = [
        msgspec.convert({"metadata": {"name": each}, "status": {"addresses": [{"address": address}]}}, Node)
        for each, address in (("w1.lan", "192.0.2.7"), ("w2.a", "192.0.2.8"), ("w2.b", "192.0.2.9"))
    ]
    assert pool_of(nodes, name, **variables).nodes == (node,)
