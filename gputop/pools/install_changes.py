"""The changes to the ClusterPolicy, or to the plugin's own install, that must come before any node's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from gputop.deviceplugin.install import CONFIG_LABEL, PluginInstall
from gputop.deviceplugin.managed_by import managed_by
from gputop.deviceplugin.node_change import NodeChange
from gputop.deviceplugin.stranded import offer_of
from gputop.model.fleet import NodeView
from gputop.model.k8s.config_objects import ConfigMeta, ConfigObject
from gputop.model.k8s.scheduling import Taint, Toleration
from gputop.plan.why import Why
from gputop.pools.object_change import ObjectChange, field_changes
from gputop.pools.records import FieldChange
from gputop.pools.reload import offer_now
from gputop.util.text import name_list

TOLERATIONS = ("spec", "daemonsets", "tolerations")
PLUGIN_CONFIG = ("spec", "devicePlugin", "config")
_BUILT_IN = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
"""What the operator's DaemonSets tolerate until the ClusterPolicy has a list, which replaces this."""


def untolerated(taints: Iterable[Taint], tolerations: Sequence[Toleration]) -> list[Taint]:
    return [taint for taint in taints if not taint.is_tolerated_for_good_by(tolerations)]


def operator_tolerations(listed: Any) -> tuple[Toleration, ...]:
    """Return what the operator's DaemonSets tolerate, given the ClusterPolicy's list."""
    return msgspec.convert(listed or _BUILT_IN, tuple[Toleration, ...])


def _tolerations_of(taints: Iterable[Taint]) -> list[dict[str, str]]:
    pairs = dict.fromkeys((taint.key, taint.effect) for taint in taints)
    return [{"key": key, "operator": "Exists", "effect": effect} for key, effect in pairs]


def policy_change(
    policy: ConfigObject, pointed: PluginInstall | None, taints: Iterable[Taint]
) -> ObjectChange | None:
    """Return the change that gives the plugin the ConfigMap of `pointed`, and tolerates the taints."""
    wanted: list[tuple[tuple[str, ...], Any]] = []
    if pointed:
        wanted += [
            ((*PLUGIN_CONFIG, "name"), pointed.config_map),
            ((*PLUGIN_CONFIG, "default"), pointed.default),
        ]
    listed = policy.value_at(TOLERATIONS)
    if missing := untolerated(taints, operator_tolerations(listed)):
        wanted.append((TOLERATIONS, [*(listed or _BUILT_IN), *_tolerations_of(missing)]))
    if not (fields := field_changes(policy, wanted)):
        return None
    # The operator's chart has the same keys as the ClusterPolicy's spec.
    owner = managed_by(policy.metadata)
    is_from_chart = "helm.sh/chart" in policy.metadata.labels or "Helm" in owner
    in_values = tuple(msgspec.structs.replace(field, path=field.path[1:]) for field in fields)
    return ObjectChange(policy, fields, owner, in_values if is_from_chart else ())


def daemonset_change(
    install: PluginInstall, pointed: PluginInstall | None, taints: Iterable[Taint]
) -> ObjectChange | None:
    """Like `policy_change`, without the operator. gputop never writes a DaemonSet, so this has an owner."""
    is_chart, fields = install.kind == "helm", []
    pod = () if is_chart else ("spec", "template", "spec")
    if pointed and is_chart:
        fields += [
            FieldChange(path=("config", key), old=old or None, new=new)
            for key, old, new in (
                ("name", install.config_map, pointed.config_map),
                ("default", install.default, pointed.default),
            )
            if old != new
        ]
    elif pointed:
        for part, name in install.config_managers:
            path = (*pod, part, name, "env", "DEFAULT_CONFIG")
            fields.append(FieldChange(path=path, old=install.default or None, new=pointed.default))
    if install.tolerations is not None and (missing := untolerated(taints, install.tolerations)):
        listed = [({"operator": each.operator} | msgspec.to_builtins(each)) for each in install.tolerations]
        fields.append(
            FieldChange(path=(*pod, "tolerations"), old=listed, new=listed + _tolerations_of(missing))
        )
    meta = ConfigMeta(name=install.daemonset, namespace=install.namespace)
    owner = install.managed_by or (install.title if is_chart else "its manifest")
    target = ConfigObject(metadata=meta, kind="DaemonSet", api_version="apps/v1")
    return ObjectChange(target, tuple(fields), owner, tuple(fields) if is_chart else ()) if fields else None


def restart_harms(install: PluginInstall, after: PluginInstall, views: Iterable[NodeView]) -> Iterator[Why]:
    """Yield what goes wrong when the plugin's pods restart as `after` on these nodes, with no drain."""
    stuck, harmed = [], []
    for view in views:
        before, profile = offer_now(view, install.profile_of(view.labels)), after.profile_of(view.labels)
        if profile is None and not after.unreadable:
            stuck.append(view.name)
        elif NodeChange(view, before, offer_of(profile) if profile else before, "").needs_clearing:
            harmed.append(view.name)
    if stuck:
        text = (
            f"The device plugin would not start again on {name_list(stuck)}: the profile that the label "
            f"{CONFIG_LABEL} or the default selects is missing or invalid. Correct that first"
        )
        yield Why(text, "bad_profile")
    if harmed:
        text = (
            f"The restart of the device plugin's pods would end or strand the sessions on "
            f"{name_list(harmed)}, which use MPS or would load other replicas. Drain them first"
        )
        yield Why(text, "restart_ends_sessions")


def upgrades_drivers(change: ObjectChange) -> bool:
    """Whether the change alters the driver's DaemonSet while the operator upgrades drivers by itself."""
    policy = change.target
    return (
        policy.kind == "ClusterPolicy"
        and any(field.path == TOLERATIONS for field in change.fields)
        and policy.value_at(("spec", "driver", "enabled")) is not False
        and bool(policy.value_at(("spec", "driver", "upgradePolicy", "autoUpgrade")))
    )


def restart_warnings(change: ObjectChange, install: PluginInstall | None) -> Iterator[Why]:
    what = "the GPU Operator's pods" if change.target.kind == "ClusterPolicy" else "the device plugin's pods"
    yield Why(f"The change to {change.target.title} restarts {what} on every node.", "restarts_plugin")
    if install and not install.rolls:
        text = f"They have the update strategy OnDelete, so restart them yourself: {install.restart()}"
        yield Why(text, "restarts_plugin")
    if upgrades_drivers(change):
        text = (
            "The tolerations are also those of the driver's DaemonSet, and driver.upgradePolicy.autoUpgrade "
            "is on. The operator may then reinstall the driver on every GPU node, which ends their sessions."
        )
        yield Why(text, "starts_upgrade")
