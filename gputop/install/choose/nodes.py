"""Choose the selectors and tolerations that put a node exporter on every GPU node."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from gputop.install.choose.choice import Choice, Situation
from gputop.install.values import Values, merged, section
from gputop.model.base import Wire
from gputop.model.gpu_marks import nvidia_type_label
from gputop.model.inventory import GPU_NODE_LABEL
from gputop.model.k8s.controller_taints import names_a_state, untolerated_lasting_taints
from gputop.model.k8s.objects import Node
from gputop.model.k8s.scheduling import Taint, Toleration
from gputop.model.k8s.selector import Requirement
from gputop.model.sharing.mode_table import SharingMode
from gputop.util.errors import InputError
from gputop.util.text import name_list, plural

_TOPIC = "GPU nodes"
_NAME_KEY = "metadata.name"
_POOL_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
    "k8s.scaleway.com/pool-name",
    "lke.linode.com/pool-id",
)
"""Labels of pools whose nodes are all alike. One of Karpenter's may have nodes with and without a GPU."""


class _Entry(Wire, frozen=True):
    """An entry of `node.gpuNodes`."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()
    resource: str = ""

    def matches(self, node: Node, *, by_lookup: bool) -> bool:
        if self.resource:
            return by_lookup and any(
                re.search(self.resource, name) for name in node.capacity if node.capacity[name]
            )
        labels = node.metadata.labels | {_NAME_KEY: node.name}
        return Requirement(self.key, self.operator, self.values).matches(labels)


class _Placement(Wire, frozen=True):
    """The values under `node` or `cluster` that say where the pods run."""

    gpu_nodes: tuple[_Entry, ...] | None = None
    extra_gpu_nodes: tuple[_Entry, ...] | None = None
    only_while: tuple[Requirement, ...] | None = None
    node_selector: dict[str, str | None] | None = None
    tolerations: tuple[Toleration, ...] | None = None

    def allows(self, node: Node) -> bool:
        # Every kubelet sets this label, but an --objects file may have been cut down.
        labels = {"kubernetes.io/os": "linux"} | node.metadata.labels
        return all(value in (None, labels.get(key)) for key, value in (self.node_selector or {}).items())

    def selects(self, node: Node, *, by_lookup: bool = True) -> bool:
        entries = (*(self.gpu_nodes or ()), *(self.extra_gpu_nodes or ()))
        return not self.gpu_nodes or any(entry.matches(node, by_lookup=by_lookup) for entry in entries)

    def blocking(self, node: Node) -> list[Taint]:
        return untolerated_lasting_taints(node, self.tolerations or ())


def _placement(values: Values, name: str) -> _Placement:
    try:
        placement = msgspec.convert(section(values, name), _Placement)
        for entry in (*(placement.gpu_nodes or ()), *(placement.extra_gpu_nodes or ())):
            re.compile(entry.resource)
    except (msgspec.ValidationError, re.error) as error:
        raise InputError(
            f"A value under `{name}` is wrong: {str(error).replace('$.', f'{name}.')}."
        ) from None
    return placement


def choose_gpu_nodes(situation: Situation) -> Choice:
    facts, own = situation.facts, section(situation.own, "node")
    if own.get("mode") == "patch":
        return Choice(_TOPIC, "those of your own DaemonSet", "You set node.mode=patch.")
    nodes = [
        view.node
        for view in facts.fleet.nodes
        if view.node and view.inventory.sharing.traits.has_host_driver
        if view.inventory.sharing != SharingMode.VGPU
    ]
    placement, chosen, reasons = _placement(situation.effective, "node"), {}, []
    wanted = [node for node in nodes if placement.allows(node)]
    # Argo CD renders the chart without its lookup, so the nodes that only it would find are added here too.
    unselected = [node for node in wanted if not placement.selects(node, by_lookup=False)]
    if own.keys() & {"gpuNodes", "extraGpuNodes"}:
        reasons.append("Your values select them.")
        wanted = list(filter(placement.selects, wanted))
    elif unselected:
        chosen["extraGpuNodes"] = entries = _entries_for(unselected, facts.nodes, facts.gpu_nodes)
        reasons.append(f"No label that the chart knows is on {name_list(node.name for node in unselected)}.")
        if entries[-1]["key"] == _NAME_KEY:
            reasons.append(f"Run this again when such a node joins, or label it {GPU_NODE_LABEL}=true.")
    elif wanted:
        reasons.append("The chart's own selectors match their labels.")
    taints = [taint for node in wanted for taint in placement.blocking(node) if not names_a_state(taint)]
    if taints and "tolerations" not in own:
        chosen["tolerations"] = _with_tolerations(situation.effective["node"], taints)
        reasons.append(f"The pods must tolerate {name_list(dict.fromkeys(map(str, taints)))}.")
    final = _placement(merged(situation.effective, {"node": chosen}), "node")
    left_out = {node.name: why for node in nodes if (why := _why_left_out(node, final))}
    covered = [node.name for node in nodes if node.name not in left_out]
    warnings = list(_left_out_warnings(left_out))
    if not facts.gpu_nodes:
        reasons.append("No node has a GPU resource, label or taint.")
        warnings.append(
            "No node exporter will run until a GPU node joins. If there is one, its driver or device plugin "
            f"is not working. To run the exporter there anyway, label it {GPU_NODE_LABEL}=true."
        )
    answer = f"{plural(len(covered), 'node')}: {name_list(covered)}" if covered else "none"
    reason = " ".join(reasons) or "No node offers GPUs to containers."
    return Choice(_TOPIC, answer, reason, {"node": chosen} if chosen else {}, warnings=tuple(warnings))


def _entries_for(nodes: Sequence[Node], every: Sequence[Node], with_gpus: Sequence[Node]) -> list[Values]:
    """Select each node by a label that new nodes of its kind will have too, or else by its name."""
    gpu_names = {node.name for node in with_gpus}
    elsewhere = {
        pair for node in every if node.name not in gpu_names for pair in node.metadata.labels.items()
    }
    values: dict[str, set[str]] = {}
    for node in nodes:
        labels = node.metadata.labels
        keys = (nvidia_type_label(node), *_POOL_LABELS)
        key = next((key for key in keys if key in labels and (key, labels[key]) not in elsewhere), _NAME_KEY)
        values.setdefault(key, set()).add(labels.get(key, node.name))
    keys_in_order = sorted(values, key=lambda key: (key == _NAME_KEY, key))
    return [{"key": key, "operator": "In", "values": sorted(values[key])} for key in keys_in_order]


def _with_tolerations(values: Values, taints: Iterable[Taint]) -> list[Any]:
    pairs = sorted({(taint.key, taint.effect) for taint in taints})
    added = [{"key": key, "operator": "Exists", "effect": effect} for key, effect in pairs]
    return [*values["tolerations"], *added]


def _why_left_out(node: Node, placement: _Placement) -> str:
    if not placement.allows(node):
        return "node.nodeSelector does not match"
    if not placement.selects(node):
        return "neither node.gpuNodes nor node.extraGpuNodes matches"
    for condition in placement.only_while or ():
        if not condition.matches(node.metadata.labels):
            return f"node.onlyWhile keeps it away for now, by the label {condition.key}"
    if taints := placement.blocking(node):
        return f"node.tolerations does not cover the taint {taints[0]}"
    return ""


def _left_out_warnings(left_out: dict[str, str]) -> Iterator[str]:
    for why in dict.fromkeys(left_out.values()):
        names = name_list(name for name, cause in left_out.items() if cause == why)
        yield f"No exporter will run on {names}: {why}."


def choose_cluster_exporter_node(situation: Situation) -> Iterator[Choice]:
    """Yield tolerations for the cluster exporter, if every node has a taint that would keep it Pending."""
    values = section(situation.effective, "cluster")
    if not values.get("enabled") or "tolerations" in section(situation.own, "cluster"):
        return
    placement = _placement(situation.effective, "cluster")
    blocking = (placement.blocking(node) for node in situation.facts.nodes if placement.allows(node))
    usable = (taints for taints in blocking if not any(map(names_a_state, taints)))
    if taints := min(usable, key=len, default=[]):
        yield Choice(
            "Cluster exporter",
            f"tolerates {name_list(map(str, taints))}",
            "Every node has a taint that would keep it Pending.",
            {"cluster": {"tolerations": _with_tolerations(values, taints)}},
        )
