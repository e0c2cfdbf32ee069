"""Plans what must come before any node's change: the profiles, the plugin's use of them, and tolerations."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.deviceplugin.install import PluginInstall
from gputop.model.fleet import Fleet
from gputop.model.inventory import is_gpu_node
from gputop.model.k8s.scheduling import Taint
from gputop.plan.why import Why
from gputop.pools.gpu_setup import GpuSetup
from gputop.pools.install_changes import (
    TOLERATIONS,
    daemonset_change,
    operator_tolerations,
    policy_change,
    restart_harms,
    restart_warnings,
    untolerated,
)
from gputop.pools.node_update import NodeUpdate
from gputop.pools.object_change import ObjectChange
from gputop.pools.profiles import ProfileChooser, config_map_change


class Prerequisites(NamedTuple):
    """The changes to ConfigMaps, and then those to what runs the plugin."""

    changes: list[ObjectChange]
    warnings: list[Why]
    refusals: list[Why]


def plan_prerequisites(
    choosers: Sequence[ProfileChooser],
    updates: Sequence[NodeUpdate],
    new_node_taints: Sequence[Taint],
    fleet: Fleet,
    config: GpuSetup,
) -> Prerequisites:
    """`updates` has every node of the pools. `new_node_taints` are those of their MachineSets."""
    result = Prerequisites([], [], [])
    on_gpu_nodes = [update for update in updates if is_gpu_node(update.node_after())]
    operator_taints = [*new_node_taints, *_taints_of(on_gpu_nodes)]
    afters = [chooser.settle_default() for chooser in choosers]
    maps: dict[str, ObjectChange] = {}
    for chooser, after in zip(choosers, afters, strict=True):
        install, key = chooser.install, chooser.config_map.key
        profiles = maps.get(key) or config_map_change(chooser.config_map, after)
        is_reconfigured = (after.config_map, after.default) != (install.config_map, install.default)
        if install.by_operator and config.policy:
            change = policy_change(config.policy, after if is_reconfigured else None, operator_taints)
        else:
            own = [
                update for update in on_gpu_nodes if config.install_of(update.view, update.changes) is install
            ]
            change = daemonset_change(install, after if is_reconfigured else None, _taints_of(own))
        if profiles and change and is_reconfigured:
            profiles, change = _in_safe_order(profiles, change, install)
        if profiles:
            maps[key] = profiles
        if change:
            result.changes.append(change)
            _check_restart(result, change, install, after, fleet, config)
        elif profiles and profiles.source_fields and install.kind == "helm":
            # NVIDIA's chart restarts its pods when its own ConfigMap changes.
            _check_restart(result, profiles, install, after, fleet, config)
    # The operator's other pods need the tolerations even where its device plugin is turned off.
    has_plugin = any(install.by_operator for install in config.installs)
    if config.policy and not has_plugin and (change := policy_change(config.policy, None, operator_taints)):
        result.changes.append(change)
        result.warnings.extend(restart_warnings(change, None))
    return result._replace(changes=[*maps.values(), *result.changes])


def _taints_of(updates: Sequence[NodeUpdate]) -> list[Taint]:
    return [taint for update in updates for taint in update.pool.wanted.blocking_taints]


def _in_safe_order(
    profiles: ObjectChange, selection: ObjectChange, install: PluginInstall
) -> tuple[ObjectChange, ObjectChange]:
    """If an owner must make one of the two changes, hold the other back where it would stop the plugin."""
    if install.config_map and selection.owner and not profiles.owner:
        # A second profile ends the fallback to the only one, so the default must be named first.
        return profiles._replace(waits=True), selection
    if profiles.owner and not selection.owner:
        return profiles, selection._replace(waits=True)  # The default must name a profile that is there.
    return profiles, selection


def _check_restart(
    result: Prerequisites,
    change: ObjectChange,
    install: PluginInstall,
    after: PluginInstall,
    fleet: Fleet,
    config: GpuSetup,
) -> None:
    result.warnings.extend(restart_warnings(change, install))
    harms = restart_harms(install, after, config.nodes_of(install, fleet))
    if change.is_written:
        result.refusals.extend(harms)
    else:
        result.warnings.extend(Why(f"{harm}.", harm.code) for harm in harms)


def depends_on(update: NodeUpdate, change: ObjectChange, config: GpuSetup) -> bool:
    """Whether the node may not be changed before the object has been."""
    target, install = change.target, config.install_of(update.view, update.changes)
    if target.kind == "ConfigMap":
        is_read = install is not None and config.config_map_of(install).key == target.key
        return is_read and bool(update.reload and update.reload.profile not in target.data)
    if target.kind == "ClusterPolicy":
        missed = untolerated(update.taints_for_operator, operator_tolerations(target.value_at(TOLERATIONS)))
        is_own = install is not None and install.by_operator
    elif install and target.key == f"{install.namespace}/{install.daemonset}":
        missed, is_own = untolerated(update.changes.blocking_taints, install.tolerations or ()), True
    else:
        return False
    selects_config = not all("tolerations" in field.path for field in change.fields)
    return bool(missed or (selects_config and is_own and update.reload))
