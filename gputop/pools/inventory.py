"""Turns the hosts of an Ansible inventory into pools."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from msgspec.structs import replace

from gputop.model.k8s.objects import Node
from gputop.plan.why import Why
from gputop.pools import values
from gputop.pools.ansible import Host
from gputop.pools.labels_and_taints import LabelsAndTaints, Values
from gputop.pools.pool import Expectations, Pool, Sharing
from gputop.util.errors import InputError
from gputop.util.text import closest, excerpt, name_list, printable

T = TypeVar("T")

_APPLIED = ("gpu", "node_labels", "node_taints", "gpu_time_slicing_enabled", "gpu_replicas")
_CHECKED: dict[str, tuple[str, Callable[[str], Any]]] = {
    "nvidia_driver_version": ("driver", values.read_version),
    "nvidia_driver_persistence": ("persistence_mode", values.read_boolean),
    "nvidia_device_plugin_version": ("plugin", values.read_version),
    "reserved_cpu": ("reserved_cpu", values.read_quantity),
    "reserved_memory": ("reserved_memory", values.read_quantity),
}


def pools_of_inventory(
    hosts: Sequence[Host], name: str, nodes: Sequence[Node]
) -> tuple[list[Pool], list[Why]]:
    """Return a pool for each host with `gpu: true`, named after its group, and notes on what is left out."""
    readers = [_HostReader(host, name) for host in hosts]
    with_gpu = [reader for reader in readers if reader.read("gpu", values.read_boolean)]
    if not with_gpu:
        raise InputError(f"{name} has no host with `gpu: true`, so there is nothing to apply.")
    names = _NodeNames(nodes)
    pools = [replace(reader.pool(), nodes=(names.of(reader.host),)) for reader in with_gpu]
    notes = []
    if unused := {key for reader in with_gpu for key in reader.host.variables} - {*_APPLIED, *_CHECKED}:
        keys = name_list(sorted(printable(key)[:80] for key in unused), 100)
        notes.append(Why(f"These keys of the inventory are not acted on: {keys}.", "ignored_keys"))
    if unset := [pool.nodes[0] for pool in pools if pool.sharing is None]:
        text = f"gpu_time_slicing_enabled is not set for {name_list(unset)}, so the sharing stays as it is."
        notes.append(
            Why(
                f"{text} Ansible looks for group_vars beside the inventory and in the current folder.",
                "not_checked",
            )
        )
    if others := [reader.host.name for reader in readers if reader not in with_gpu]:
        notes.append(
            Why(f"Hosts without `gpu: true` are left alone: {name_list(others, 10)}.", "ignored_hosts")
        )
    return pools, notes


class _NodeNames:
    """Finds a host's node by its name, or else by the one node that has its short name or its address."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._names = {node.name for node in nodes}
        self._by_alias: dict[str, set[str]] = {}
        for node in nodes:
            addresses = (each.address for each in node.status.addresses)
            for alias in (f"{node.name.partition('.')[0]}.", *addresses):
                self._by_alias.setdefault(alias.lower(), set()).add(node.name)

    def of(self, host: Host) -> str:
        name, address = host.name.lower(), str(host.variables.get("ansible_host", "")).lower()
        short, is_qualified, _ = name.partition(".")
        # Two qualified names that differ are two machines, even if they start alike.
        for exact in (name, short):
            if exact in self._names:
                return exact
        for alias in filter(None, (name, "" if is_qualified else f"{short}.", address)):
            if len(found := self._by_alias.get(alias, set())) == 1:
                return next(iter(found))
        return host.name


class _HostReader:
    """Reads the variables of one host."""

    def __init__(self, host: Host, file: str) -> None:
        self.host = host
        self._origin = printable(f"{file}, host {host.name}")

    def pool(self) -> Pool:
        expect = {field: self.read(key, parse) for key, (field, parse) in _CHECKED.items()}
        return Pool(
            name=printable(self.host.group or self.host.name)[:63],
            sharing=self._sharing(),
            wanted=LabelsAndTaints(labels=self._labels(), taints=self._taints()),
            expect=Expectations(**expect),
            origin=self._origin,
        )

    def read(self, key: str, parse: Callable[[str], T]) -> T | None:
        value = self.host.variables.get(key)
        with self._at(key):
            return None if value is None else parse(_text(value))

    def _sharing(self) -> Sharing | None:
        enabled = self.read("gpu_time_slicing_enabled", values.read_boolean)
        if enabled is False:
            return Sharing(method="none")
        replicas = self.read("gpu_replicas", values.read_count)
        with self._at("gpu_replicas"):
            if enabled is None and replicas is not None:
                raise InputError("it is set, but gpu_time_slicing_enabled is not. Set that to true or false.")
            if enabled and replicas is None:
                near = closest("gpu_replicas", self.host.variables.keys() - {"gpu_replicas"}, cutoff=0.8)
                raise InputError("it is not set" + (f", but {excerpt(near)} is." if near else "."))
            if enabled and (replicas or 0) < 2:
                raise InputError("time-slicing needs 2 or more, or the plugin exits.")
        return Sharing(method="time-slicing", replicas=replicas) if replicas else None

    def _labels(self) -> Values:
        held = self.host.variables.get("node_labels") or {}
        with self._at("node_labels"):
            if not isinstance(held, dict):
                raise InputError("it must be keys with values.")
            labels: Values = {key: _text(value) for key, value in held.items()}
            for key, value in labels.items():
                values.check_label(key, value)
        return labels

    def _taints(self) -> Values:
        held = self.host.variables.get("node_taints") or []
        with self._at("node_taints"):
            if not isinstance(held, list):
                raise InputError("it must be a list, with a dash before each entry.")
            entries = (
                {key: _text(value) for key, value in entry.items()}
                if isinstance(entry, dict)
                else _text(entry)
                for entry in held
            )
            return dict(map(values.read_taint, entries))

    @contextmanager
    def _at(self, key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._origin}: {key}: {error}") from None


def _text(value: object) -> str:
    """Return a variable as text. `ansible-inventory` neither renders templates nor opens a vault."""
    if isinstance(value, dict) and "__ansible_unsafe" in value:
        value = value["__ansible_unsafe"]
    if isinstance(value, dict) and "__ansible_vault" in value:
        raise InputError("it is encrypted, and gputop cannot read a vault. Write the value itself.")
    if isinstance(value, dict | list):
        raise InputError("it has a list or a mapping where one value belongs.")
    if isinstance(value, float) and not value.is_integer():
        raise InputError(f"Ansible has read a number, {value}, which may have lost a zero. Put it in quotes.")
    text = str(value).lower() if isinstance(value, bool) else "" if value is None else str(value).strip()
    if "{{" in text or "{%" in text:
        raise InputError("it is a Jinja template, which only a playbook renders. Write the value itself.")
    return text
