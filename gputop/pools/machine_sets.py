"""OpenShift's MachineSets and Machines, which give a new node its labels and taints."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from gputop.deviceplugin.managed_by import managed_by
from gputop.model.fleet import NodeView
from gputop.model.k8s.config_objects import ConfigObject
from gputop.model.k8s.objects import Node
from gputop.model.k8s.scheduling import Taint
from gputop.model.k8s.selector import parse_selector
from gputop.pools.gpu_setup import MACHINE_ANNOTATION, GpuSetup
from gputop.pools.labels_and_taints import LabelsAndTaints, taint_id
from gputop.pools.object_change import ObjectChange, field_changes
from gputop.pools.pool import Pool

_SET_LABEL = "machine.openshift.io/cluster-api-machineset"


def _node_spec(obj: ConfigObject) -> tuple[str, ...]:
    return ("spec", "template", "spec") if obj.kind == "MachineSet" else ("spec",)


def born_with(obj: ConfigObject) -> LabelsAndTaints:
    """Return the labels and taints that a MachineSet or a Machine gives its nodes."""
    labels = obj.value_at((*_node_spec(obj), "metadata", "labels")) or {}
    taints = msgspec.convert(obj.value_at((*_node_spec(obj), "taints")) or (), tuple[Taint, ...])
    return LabelsAndTaints.of(labels, taints)


def template_change(obj: ConfigObject, wanted: LabelsAndTaints) -> ObjectChange | None:
    """Return the change that makes a MachineSet or a Machine give its nodes these values."""
    spec, changes = _node_spec(obj), wanted.unlike(born_with(obj))
    values: list[tuple[tuple[str, ...], Any]] = [
        ((*spec, "metadata", "labels", key), value) for key, value in changes.labels.items()
    ]
    if changes.taints:
        listed = obj.value_at((*spec, "taints")) or ()
        kept = [entry for entry in listed if taint_id(msgspec.convert(entry, Taint)) not in changes.taints]
        values.append(((*spec, "taints"), [*kept, *msgspec.to_builtins(changes.present_taints)] or None))
    return ObjectChange(obj, field_changes(obj, values), managed_by(obj.metadata)) if changes else None


def machine_of(node: Node | None, machines: Mapping[str, ConfigObject]) -> ConfigObject | None:
    return machines.get(node.metadata.annotations.get(MACHINE_ANNOTATION, "")) if node else None


def machine_change(node: Node, changes: LabelsAndTaints, config: GpuSetup) -> ObjectChange | None:
    """Return what must change in a node's Machine. OpenShift keeps copying its values to the node."""
    machine = machine_of(node, config.machines)
    return template_change(machine, changes.only(born_with(machine))) if machine else None


def machine_sets_with_nodes(
    config: GpuSetup, views: Iterable[NodeView]
) -> Iterator[tuple[ConfigObject, list[NodeView]]]:
    by_set: dict[str, list[NodeView]] = {}
    for view in views if config.machine_sets else ():
        if machine := machine_of(view.node, config.machines):
            owner = machine.metadata.controller
            name = owner.name if owner else machine.metadata.labels.get(_SET_LABEL)
            by_set.setdefault(f"{machine.namespace}/{name}", []).append(view)
    return ((machine_set, by_set.get(machine_set.key, [])) for machine_set in config.machine_sets)


def pools_of_empty_set(machine_set: ConfigObject, pools: Sequence[Pool]) -> list[Pool]:
    """Return the pools that select a MachineSet without nodes, by a label that its template has."""
    labels = born_with(machine_set).labels_after({})
    return [
        pool
        for pool in pools
        if pool.selects(labels)
        and any(term.operator in ("In", "Exists") for term in parse_selector(pool.selector).match_expressions)
    ]
