"""Plans an apply: how the cluster differs from the pools, and what may be changed now."""

from collections.abc import Sequence

from msgspec.structs import replace

from gputop.deviceplugin.install import CONFIG_LABEL, PluginInstall, other_manager, plugin_pods
from gputop.deviceplugin.stranded import offer_of
from gputop.model.fleet import Fleet, NodeView
from gputop.model.inventory import is_gpu_node, offers_gpus
from gputop.plan.why import Why
from gputop.pools.expectations import unmet_expectations
from gputop.pools.gpu_setup import GpuSetup
from gputop.pools.install_changes import (
    untolerated,
)
from gputop.pools.labels_and_taints import LabelsAndTaints
from gputop.pools.membership import assign_pools
from gputop.pools.node_update import NodeUpdate, why_held
from gputop.pools.notes import Notes
from gputop.pools.object_change import ObjectChange
from gputop.pools.plan_machine_sets import plan_machine_sets
from gputop.pools.pool import Pool, Sharing, describe_offer
from gputop.pools.pool_plan import PoolPlan
from gputop.pools.prerequisites import depends_on, plan_prerequisites
from gputop.pools.profiles import CannotShareError, ProfileChooser
from gputop.pools.records import digest_of
from gputop.pools.reload import Reload, counts_its_gpus, interrupted_reload, offer_now
from gputop.pools.revision import all_records, next_revision


def plan_apply(pools: Sequence[Pool], fleet: Fleet, config: GpuSetup) -> PoolPlan:
    return _Planner(pools, fleet, config).plan()


class _Planner:
    """Plans the nodes first, since the objects are to have what the nodes need."""

    def __init__(self, pools: Sequence[Pool], fleet: Fleet, config: GpuSetup) -> None:
        self._pools, self._fleet, self._config = pools, fleet, config
        self._warnings, self._refusals = Notes(), Notes()
        self._choosers: dict[int, ProfileChooser] = {}
        """By the `id` of the install."""
        data: dict[str, dict[str, str]] = {}
        for install in config.installs:
            config_map = config.config_map_of(install)
            shared = data.setdefault(config_map.key, dict(config_map.data))
            self._choosers[id(install)] = ProfileChooser(install, config_map, shared, fleet)

    def plan(self) -> PoolPlan:
        fleet, config = self._fleet, self._config
        membership = assign_pools(self._pools, fleet)
        members = [(fleet.by_name[name], pool) for name, pool in membership.pools.items()]
        updates = {view.name: self._update_of(view, pool) for view, pool in members}
        choosers = list(self._choosers.values())
        machine_sets = plan_machine_sets(self._pools, updates, choosers, fleet, config)
        first = plan_prerequisites(choosers, list(updates.values()), machine_sets.taints, fleet, config)
        awaited = [change for change in first.changes if not change.is_written]
        todo = [
            self._with_hold(update, awaited)
            for update in updates.values()
            if update.changes or update.reload or update.is_unfinished
        ]
        self._check_reads()
        if not (members or membership.refusals or config.machine_sets):
            self._refusals.add(
                "empty_pool", "No node is in {}. Check the selectors and the names", "any pool"
            )
        self._check_pods(todo)
        digest = digest_of([replace(pool, origin="") for pool in self._pools])
        changed = {*(update.pool.name for update in todo), *(change.pool for change in machine_sets.changes)}
        revision = next_revision(
            all_records(fleet, config), digest, todo, changed or {pool.name for pool in self._pools}
        )
        return PoolPlan(
            config,
            revision,
            first=[
                *first.changes,
                *(change._replace(waits=bool(awaited)) for change in machine_sets.changes),
            ],
            nodes=todo,
            unchanged=len(updates) - len(todo),
            warnings=[
                *membership.warnings,
                *first.warnings,
                *self._warnings.all(),
                *machine_sets.warnings.all(),
                *unmet_expectations(members),
            ],
            refusals=[
                *membership.refusals,
                *self._refusals.all(),
                *machine_sets.refusals.all(),
                *first.refusals,
            ],
        )

    def _update_of(self, view: NodeView, pool: Pool) -> NodeUpdate:
        assert view.node is not None
        after = replace(view, node=pool.wanted.applied_to(view.node))
        install, reload = self._config.install_of(view, pool.wanted), None
        if install and install.selects(view) and not install.selects(after):
            self._refusals.add(
                "removes_plugin", "The new labels would take the device plugin off {}", view.name
            )
        try:
            if pool.sharing:
                reload = self._reload_of(view, after, install, pool.sharing, pool.expect.gpus)
            elif install:
                reload = interrupted_reload(view, install)
        except CannotShareError as error:
            text = f"On {{}}, {pool.sharing} of {pool.title} is not possible: {error}"
            self._refusals.add("cannot_share", text, view.name)
        label = LabelsAndTaints(labels={CONFIG_LABEL: reload.profile} if reload and reload.switches else {})
        changes = (pool.wanted | label).unlike(LabelsAndTaints.of_node(view.node))
        return NodeUpdate(view, pool, changes, reload)

    def _check_offer(self, view: NodeView, reload: Reload | None, gpus: int | None) -> None:
        """Warn where the Node object cannot show that the node is as its profile says."""
        if reload is None and not any(count.allocatable for count in view.resources.values()):
            self._warnings.add("unexpected", "No slice is allocatable on {}. Run `gputop doctor`.", view.name)
        elif not (gpus or counts_its_gpus(view)):
            text = (
                "Nothing tells how many GPUs are in {}, so the present replicas are taken from the profile. "
                "If that has been edited in place, pods may be stranded. Set expect.gpus, or give a feed."
            )
            self._warnings.add("not_checked", text, view.name)

    def _check_edited(self, view: NodeView, install: PluginInstall, gpus: int | None) -> None:
        selected, name = install.profile_of(view.labels), install.select(view.labels).name
        offer = offer_now(view, selected, gpus)
        if selected and name and offer != offer_of(selected) and not interrupted_reload(view, install):
            text = (
                f"On {{}}, the plugin has {describe_offer(offer)}, but its profile {name} now says "
                f"{describe_offer(offer_of(selected))}. That would take effect at some later reload."
            )
            self._warnings.add("edited_profile", text, view.name)

    def _reload_of(
        self,
        view: NodeView,
        after: NodeView,
        install: PluginInstall | None,
        sharing: Sharing,
        gpus: int | None,
    ) -> Reload | None:
        if not (view.node and after.node and is_gpu_node(after.node)):
            self._warnings.add(
                "no_gpu", "No GPU is known on {}, so the pool's sharing does not apply there.", view.name
            )
            return None
        if manager := other_manager(view):
            raise CannotShareError(f"{manager} shares the GPUs, and not NVIDIA's device plugin")
        if install and install.follows_labels:
            reload = self._choosers[id(install)].reload_for(view, sharing, gpus)
            if reload and not (offers_gpus(view.node) or plugin_pods(view) or install.selects(after)):
                raise CannotShareError(f"{install.title} runs no device plugin there")
            self._check_offer(view, reload, gpus)
            self._check_edited(view, install, gpus)
            return reload
        if sharing.is_offered(offer_now(view, install.profile_of(view.labels) if install else None, gpus)):
            self._check_offer(view, None, gpus)
            return None
        if install is None:
            raise CannotShareError(
                self._config.installs_unread.rstrip(".")
                or "no ClusterPolicy or DaemonSet of the device plugin was found"
            )
        text = (
            f"The sharing of {{}} stays as it is: {install.title} has no config manager, so it cannot change "
            f"node by node. Install the plugin with NVIDIA's chart, or follow `gputop advise --replicas "
            f"{sharing.replicas}`."
        )
        self._warnings.add("one_config", text, view.name)
        return None

    def _with_hold(self, update: NodeUpdate, awaited: Sequence[ObjectChange]) -> NodeUpdate:
        if change := next((each for each in awaited if depends_on(update, each, self._config)), None):
            return update._replace(
                held=Why(f"it needs the change to {change.target.title} first", "awaits_owner")
            )
        return update._replace(held=why_held(update, update.node, self._config))

    def _check_reads(self) -> None:
        config = self._config
        needs_installs = any(pool.sharing or pool.wanted.blocking_taints for pool in self._pools)
        for problem in filter(
            None, (config.installs_unread if needs_installs else "", config.machines_unread)
        ):
            self._refusals.add("objects_unreadable", "The set-up cannot be read: {}", problem)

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
                    self._warnings.add("untolerated", text, f"{kind} {pod.namespace}/{name}")
            if update.reload and update.pool.sharing and update.pool.sharing.fail_requests_greater_than_one:
                for pod in (pod for pod in update.view.gpu_pods if pod.slice_count > 1):
                    self._warnings.add(
                        "several_slices",
                        "The plugin will reject a replacement of {}, for its several slices.",
                        pod.key,
                    )
