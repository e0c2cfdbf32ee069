"""Plans an apply: how the cluster differs from the pools, and what may be changed now."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gputop.deviceplugin.install import CONFIG_LABEL, PluginInstall, other_manager, plugin_pods
from gputop.deviceplugin.profile import Profile
from gputop.model.fleet import Fleet, NodeView
from gputop.model.inventory import is_gpu_node, offers_gpus
from gputop.model.k8s.config_objects import ConfigObject
from gputop.model.k8s.scheduling import Taint
from gputop.plan.why import Why
from gputop.pools.cluster_config import ClusterConfig
from gputop.pools.expectations import unmet_expectations
from gputop.pools.install_changes import (
    TOLERATIONS,
    daemonset_change,
    operator_tolerations,
    policy_change,
    restart_harms,
    restart_warnings,
    untolerated,
)
from gputop.pools.labels_and_taints import LabelsAndTaints
from gputop.pools.machine_sets import born_with, machine_sets_with_nodes, pools_of_empty_set, template_change
from gputop.pools.membership import assign_pools
from gputop.pools.node_update import NodeUpdate, why_held
from gputop.pools.object_change import ObjectChange
from gputop.pools.pool import Pool, Sharing
from gputop.pools.pool_plan import PoolPlan, all_records, install_for, next_revision, served_by
from gputop.pools.profiles import CannotShareError, ProfileChooser, shares_as
from gputop.pools.records import digest_of, node_record
from gputop.pools.reload import Reload, offer_now
from gputop.util.text import name_list


def plan_apply(pools: Sequence[Pool], fleet: Fleet, config: ClusterConfig) -> PoolPlan:
    return _Planner(pools, fleet, config).plan()


class _Planner:
    """Plans the nodes first, since the objects are to have what the nodes need."""

    def __init__(self, pools: Sequence[Pool], fleet: Fleet, config: ClusterConfig) -> None:
        self._pools, self._fleet, self._config = pools, fleet, config
        self._members, self._warnings, self._refusals = assign_pools(pools, fleet)
        self._choosers = {
            id(install): ProfileChooser(install, config.config_map_of(install), fleet)
            for install in config.installs
        }
        self._problems: dict[tuple[str, str], list[str]] = {}
        """The nodes for which a sentence holds, by its code and its text, with `{}` for their names."""
        self._new_taints: list[Taint] = []
        """The taints of nodes that MachineSets have yet to create."""

    def plan(self) -> PoolPlan:
        members = [(self._fleet.by_name[name], pool) for name, pool in self._members.items()]
        updates = {view.name: self._update_of(view, pool) for view, pool in members}
        machine_sets = list(self._machine_set_changes(updates))
        first = self._prerequisites(list(updates.values()))
        is_awaited = not all(change.is_written for change in first)
        todo = [self._with_hold(update, first) for update in updates.values() if _is_needed(update)]
        self._check_reads()
        self._check_pods(todo)
        self._report_problems()
        digest = digest_of([replace(pool, origin="") for pool in self._pools])
        names = {pool.name for pool in self._pools}
        return PoolPlan(
            self._config,
            next_revision(all_records(self._fleet, self._config), names, digest, todo),
            first=[*first, *(change._replace(waits=is_awaited) for change in machine_sets)],
            nodes=todo,
            unchanged=len(updates) - len(todo),
            warnings=[*self._warnings, *unmet_expectations(members)],
            refusals=self._refusals,
        )

    def _note(self, code: str, text: str, node: str) -> None:
        self._problems.setdefault((code, text), []).append(node)

    def _report_problems(self) -> None:
        for (code, text), names in self._problems.items():
            why = Why(text.replace("{}", name_list(dict.fromkeys(names)), 1), code)
            (self._refusals if code in ("cannot_share", "removes_plugin") else self._warnings).append(why)

    def _install_of(self, view: NodeView, changes: LabelsAndTaints) -> PluginInstall | None:
        """A new label may be what brings the plugin to the node."""
        after = replace(view, node=changes.applied_to(view.node)) if view.node else view
        return install_for(view, self._config.installs) or install_for(after, self._config.installs)

    def _update_of(self, view: NodeView, pool: Pool) -> NodeUpdate:
        assert view.node is not None
        after = replace(view, node=pool.wanted.applied_to(view.node))
        install, reload = self._install_of(view, pool.wanted), None
        if install and install.selects(view) and not install.selects(after):
            self._note("removes_plugin", "The new labels would take the device plugin off {}", view.name)
        try:
            reload = self._reload_of(view, after, install, pool.sharing) if pool.sharing else None
        except CannotShareError as error:
            self._note(
                "cannot_share",
                f"On {{}}, {pool.sharing} of pool {pool.name} is not possible: {error}",
                view.name,
            )
        label = LabelsAndTaints(labels={CONFIG_LABEL: reload.profile} if reload else {})
        return NodeUpdate(
            view, pool, (pool.wanted | label).unlike(LabelsAndTaints.of_node(view.node)), reload
        )

    def _reload_of(
        self, view: NodeView, after: NodeView, install: PluginInstall | None, sharing: Sharing
    ) -> Reload | None:
        if not (view.node and after.node and is_gpu_node(after.node)):
            self._note(
                "no_gpu", "No GPU is known on {}, so the pool's sharing does not apply there.", view.name
            )
            return None
        if manager := other_manager(view):
            raise CannotShareError(f"{manager} shares the GPUs, and not NVIDIA's device plugin")
        if install and install.follows_labels:
            reload = self._choosers[id(install)].reload_for(view, sharing)
            if reload and not (offers_gpus(view.node) or plugin_pods(view) or install.selects(after)):
                raise CannotShareError(f"{install.title} runs no device plugin there")
            return reload
        if sharing.is_offered(offer_now(view, install.profile_of(view.labels) if install else None)):
            return None
        if install is None:
            raise CannotShareError(
                self._config.installs_unread.rstrip(".") or "no device plugin was found there"
            )
        text = (
            f"The sharing of {{}} stays as it is: {install.title} has no config manager, so it cannot change "
            f"node by node. Install the plugin with NVIDIA's chart, or follow `gputop advise --replicas "
            f"{sharing.replicas}`."
        )
        self._note("one_config", text, view.name)
        return None

    def _machine_set_changes(self, updates: dict[str, NodeUpdate]) -> Iterator[ObjectChange]:
        covered: set[str] = set()
        for machine_set, views in machine_sets_with_nodes(self._config, self._fleet.by_name.values()):
            own = [updates[view.name] for view in views if view.name in updates]
            pools = [update.pool for update in own] if views else pools_of_empty_set(machine_set, self._pools)
            if not pools:
                continue
            if len(own) < len(views) or any(
                (each.sharing, each.wanted) != (pools[0].sharing, pools[0].wanted) for each in pools
            ):
                text = f"{machine_set.title} stays as it is, since its nodes are not all in one pool."
                self._warnings.append(Why(text, "mixed_machine_set"))
                continue
            covered.update(view.name for view in views)
            self._new_taints += pools[0].wanted.blocking_taints
            wanted = pools[0].wanted | self._profile_label(machine_set, pools[0], own)
            if change := template_change(machine_set, wanted):
                yield change
        for update in updates.values():
            if update.reload and update.view.name not in covered:
                label = f"{CONFIG_LABEL}={update.reload.profile}"
                text = f"A node that joins {{}} later needs the label {label}, or another apply."
                self._note("new_nodes", text, f"pool {update.pool.name}")

    def _profile_label(
        self, machine_set: ConfigObject, pool: Pool, own: Sequence[NodeUpdate]
    ) -> LabelsAndTaints:
        """Return the label that gives new nodes the profile of their pool, if they need another."""
        installs = self._config.installs
        install = self._install_of(own[0].view, pool.wanted) if own else next(iter(installs), None)
        if pool.sharing is None or install is None or not install.follows_labels:
            return LabelsAndTaints()
        born = install.profile_of(born_with(machine_set).labels_after({}))
        if own and own[0].reload:
            key = own[0].reload.profile
        elif shares_as(born, pool.sharing):
            return LabelsAndTaints()
        else:
            base = (install.profile_of(own[0].view.labels) if own else born) or Profile("")
            try:
                key = self._choosers[id(install)].key_for(base, pool.sharing)
            except CannotShareError as error:
                self._note(
                    "cannot_share", f"For {{}}, {pool.sharing} is not possible: {error}", machine_set.title
                )
                return LabelsAndTaints()
        return LabelsAndTaints(labels={CONFIG_LABEL: key})

    def _prerequisites(self, updates: Sequence[NodeUpdate]) -> list[ObjectChange]:
        """Return the changes to the ConfigMaps, and then those to what runs the plugin."""
        config, changes = self._config, list[ObjectChange]()
        on_gpu_nodes = [update for update in updates if is_gpu_node(update.node_after())]
        operator_taints = [*self._new_taints, *_taints_of(on_gpu_nodes)]
        for chooser in self._choosers.values():
            install, after = chooser.install, chooser.install_after()
            profiles = chooser.config_map_change()
            pointed = (
                after if (after.config_map, after.default) != (install.config_map, install.default) else None
            )
            if install.by_operator and config.policy:
                change = policy_change(config.policy, pointed, operator_taints)
            else:
                served = (each for each in updates if self._install_of(each.view, each.changes) is install)
                change = daemonset_change(install, pointed, _taints_of(served))
            if profiles and change and pointed:
                # A default must name a profile that is there. But a second profile ends the fallback to the
                # only one, so that default must come first.
                if install.config_map:
                    profiles = profiles._replace(waits=not profiles.owner and not change.is_written)
                change = change._replace(waits=not change.owner and not profiles.is_written)
            if restarting := change or (
                profiles if profiles and profiles.source_fields and install.kind == "helm" else None
            ):
                self._check_restart(restarting, install, after)
            changes += filter(None, (profiles, change))
        is_planned = any(install.by_operator for install in config.installs)
        if (
            config.policy
            and not is_planned
            and (change := policy_change(config.policy, None, operator_taints))
        ):
            self._warnings += restart_warnings(change, None)
            changes.append(change)
        return changes

    def _check_restart(self, change: ObjectChange, install: PluginInstall, after: PluginInstall) -> None:
        self._warnings += restart_warnings(change, install)
        harms = restart_harms(install, after, served_by(install, self._fleet, self._config))
        if change.is_written:
            self._refusals += harms
        else:
            self._warnings += (Why(f"{harm}.", harm.code) for harm in harms)

    def _with_hold(self, update: NodeUpdate, first: Sequence[ObjectChange]) -> NodeUpdate:
        awaited = (each for each in first if not each.is_written and self._depends_on(update, each))
        if change := next(awaited, None):
            return update._replace(
                held=Why(f"it needs the change to {change.target.title} first", "awaits_owner")
            )
        return update._replace(held=why_held(update.node, reloads=update.reload is not None))

    def _depends_on(self, update: NodeUpdate, change: ObjectChange) -> bool:
        target, install = change.target, self._install_of(update.view, update.changes)
        if target.kind == "ConfigMap":
            is_read = install is not None and self._config.config_map_of(install).key == target.key
            return is_read and update.reload is not None and update.reload.profile not in target.data
        if target.kind == "ClusterPolicy":
            tolerations = operator_tolerations(target.value_at(TOLERATIONS))
            is_own = install is not None and install.by_operator
        elif install and target.key == f"{install.namespace}/{install.daemonset}":
            tolerations, is_own = install.tolerations or (), True
        else:
            return False
        points = any(field.path[-1] != "tolerations" for field in change.fields)
        return bool(
            untolerated(update.changes.blocking_taints, tolerations) or (points and is_own and update.reload)
        )

    def _check_reads(self) -> None:
        config = self._config
        needs_installs = any(pool.sharing or pool.wanted.blocking_taints for pool in self._pools)
        for problem in filter(None, (needs_installs and config.installs_unread, config.machines_unread)):
            self._refusals.append(Why(f"The set-up cannot be read: {problem}", "objects_unreadable"))

    def _check_pods(self, todo: Sequence[NodeUpdate]) -> None:
        """Warn of pods that keep running, but could not start again on their nodes."""
        operator = {daemonset.key for daemonset in self._config.operator_daemonsets}
        for update in todo:
            taints = update.changes.blocking_taints
            for pod in update.view.pods if taints else ():
                kind, name = pod.workload
                missed = untolerated(taints, pod.spec.tolerations)
                if not missed or pod.finished or pod.mirror or f"{pod.namespace}/{name}" in operator:
                    continue
                if kind == "DaemonSet" or (pod.wants_gpu and not update.evicting_taints):
                    effect = (
                        "are deleted" if missed[0].effect == "NoExecute" else "run on, but cannot come back"
                    )
                    text = f"The pods of {{}} do not tolerate {missed[0]}. They {effect}."
                    self._note("untolerated", text, f"{kind} {pod.namespace}/{name}")
            if update.reload and update.pool.sharing and update.pool.sharing.fail_requests_greater_than_one:
                for pod in (pod for pod in update.view.gpu_pods if pod.slice_count > 1):
                    self._note(
                        "several_slices",
                        "The plugin will reject a replacement of {}, for its several slices.",
                        pod.key,
                    )


def _is_needed(update: NodeUpdate) -> bool:
    record = node_record(update.node)
    return bool(update.changes or update.reload or (record and record.is_unfinished))


def _taints_of(updates: Iterable[NodeUpdate]) -> list[Taint]:
    return [taint for update in updates for taint in update.pool.wanted.blocking_taints]
