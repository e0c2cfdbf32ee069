"""Changing one node in an apply: record, cordon, evict what would be stranded, relabel, check, uncordon."""

from functools import partial

from msgspec.structs import replace

from gputop.actions.context import ActionContext
from gputop.actions.node_writes import cordon
from gputop.actions.procedures.apply_object import patch_object
from gputop.actions.procedures.node_work import LeaseAndTaints, NodeBusyError, NodeWork, annotation_patch
from gputop.actions.results import Reason
from gputop.deviceplugin.install import is_plugin_name, plugin_pods
from gputop.deviceplugin.objects import PodSpec
from gputop.kube.lookup import get_if_exists
from gputop.kube.paths import collection_path
from gputop.kube.writes import NodeChangedError, Patch
from gputop.model.fleet import NodeView
from gputop.model.k8s.config_objects import ConfigObject
from gputop.model.k8s.objects import KubeObject, Node
from gputop.model.severity import Severity
from gputop.pools.install_changes import untolerated
from gputop.pools.labels_and_taints import LabelsAndTaints
from gputop.pools.machine_sets import machine_change
from gputop.pools.node_state import why_busy
from gputop.pools.node_update import NodeUpdate, why_held
from gputop.pools.object_change import path_of
from gputop.pools.options import ApplyOptions
from gputop.pools.pool import Expectations, describe_offer
from gputop.pools.pool_plan import PoolPlan
from gputop.pools.records import APPLY_ANNOTATION, NodeRecord, encode, node_record
from gputop.pools.reload import Reload, labels_not_ready, offer_now, plugin_not_ready, slices_not_ready
from gputop.util.errors import GputopError
from gputop.util.text import name_list
from gputop.util.units import format_duration


class _DaemonPod(KubeObject, frozen=True):
    """A pod with its ConfigMap volumes, which `Pod` leaves out."""

    spec: PodSpec = PodSpec()


class NodeChanger(NodeWork):
    """Takes one node through its update. Every step is safe to repeat, which is how an apply resumes."""

    def __init__(
        self,
        context: ActionContext,
        plan: PoolPlan,
        update: NodeUpdate,
        options: ApplyOptions,
        held: LeaseAndTaints,
    ) -> None:
        super().__init__(context, "apply", update.node, held)
        self._plan, self._update, self._options = plan, update, options
        leaving = {each.pod.uid for each in update.leaving(update.view)}
        self._staying = {pod.uid for pod in update.view.gpu_pods} - leaving

    async def change(self) -> Reason:
        update = self._update
        self._check(await self.read())
        await self._await_daemons()
        if update.may_evict:
            await self.wait_at_most(self._slices_unread, self.context.timeouts.settle)
        self._check(node := await self.read())
        record = await self._record_for(node)
        if update.needs_cordon:
            await self.annotate(APPLY_ANNOTATION, encode(record))
            await self._clear(node)
        await self._relabel(record)
        if update.reload:
            await self._await_reload(update.reload)
        await self._check_written()
        await self.reopen(record.cordoned_by)
        return await self._finish(record)

    async def _finish(self, record: NodeRecord) -> Reason:
        context, update = self.context, self._update
        others = (
            each for each in self._plan.nodes if each.pool.name == update.pool.name and each is not update
        )
        is_last = all(context.ledger.get("apply", each.node).succeeded for each in others)
        if self._plan.is_rollback:
            await self.annotate(APPLY_ANNOTATION, encode(replace(record, state="rolled_back")))
            await context.record(
                update.node, "RolledBack", f"Rolled back the apply of pool {update.pool.name}"
            )
            return "rolled_back"
        await self.annotate(APPLY_ANNOTATION, encode(replace(record, state="applied", is_last=is_last)))
        what = (
            str(update.pool.sharing)
            if update.reload and update.pool.sharing
            else name_list(record.written.names)
        )
        await context.record(update.node, "Applied", f"Applied pool {update.pool.name} ({what})")
        return "applied"

    def _check(self, node: Node) -> None:
        """Raise unless the node is still as the preview showed it, as far as that matters to the update."""
        update, reload = self._update, self._update.reload
        if node.uid != update.node.uid:
            raise NodeChangedError(node, "has been replaced")
        if held := why_held(update, node, self._plan.config):
            raise (
                GputopError(held) if update.is_unfinished and node.spec.unschedulable else NodeBusyError(held)
            )
        self._check_values(node)
        if reload:
            view = NodeView(name=node.name, node=node, snapshot=update.view.snapshot)
            offer = offer_now(view, reload.install.profile_of(view.labels), reload.gpus)
            if offer not in (reload.before, reload.after):
                raise NodeChangedError(node, f"has gone to {describe_offer(offer)}")

    def _check_values(self, node: Node) -> None:
        changes, now = self._update.changes, LabelsAndTaints.of_node(node)
        moved = changes.values_in(LabelsAndTaints.of_node(self._update.node)).unlike(now)
        if names := changes.only(moved).unlike(now).names:
            raise NodeChangedError(node, f"has got another {name_list(names)}")

    async def _record_for(self, node: Node) -> NodeRecord:
        context, update, revision = self.context, self._update, self._plan.revision
        earlier = node_record(node)
        unfinished = earlier if earlier and earlier.is_unfinished else None
        cordoned_by = await self.claim_cordon(node, unfinished.cordoned_by if unfinished else "")
        if self._plan.is_rollback and earlier:
            record = replace(earlier, state="rolling_back")
        else:
            previous, written = update.changes.values_in(LabelsAndTaints.of_node(update.node)), update.changes
            if earlier and (unfinished or earlier.identity == revision.identity):
                previous, written = previous | earlier.previous, earlier.written | written
            record = NodeRecord(
                revision=revision.number,
                digest=revision.digest,
                by=context.user,
                at=context.clock.utc_now().replace(microsecond=0),
                state="applying",
                totals={update.pool.name: revision.totals[update.pool.name]},
                pool=replace(update.pool, nodes=(), expect=Expectations(), origin=""),
                previous=previous,
                written=written,
            )
        if update.reload:
            record = replace(record, gpus=update.reload.gpus, labels_follow=update.reload.labels_follow)
        return replace(record, cordoned_by=cordoned_by)

    async def _await_daemons(self) -> None:
        """A DaemonSet restarts its pods in an order of its own, so wait for as long as it gets on."""
        seconds, seen = self._options.node_timeout, self._ready_plugin_pods()
        while problem := await self.wait_at_most(self._daemons_not_ready, seconds):
            if (ready := self._ready_plugin_pods()) <= seen:
                raise GputopError(f"after {format_duration(seconds)}, {problem}")
            seen |= ready

    def _ready_plugin_pods(self) -> set[str]:
        if not (self._update.reload or self._update.evicting_taints):
            return set()
        return {
            pod.uid for view in self.context.monitor.fleet().nodes for pod in plugin_pods(view) if pod.ready
        }

    async def _daemons_not_ready(self) -> str:
        """Return which of the node's pods has yet to restart with the new ConfigMap or tolerations."""
        update, config, context = self._update, self._plan.config, self.context
        # A NoSchedule taint does no harm to a pod that is running already.
        if not (update.reload or update.evicting_taints):
            return ""
        operator = {daemonset.key for daemonset in config.operator_daemonsets}
        params = {"fieldSelector": f"spec.nodeName={update.node.name}"}
        for pod in await context.waiting.read(
            partial(context.api.list, collection_path("v1", "pods"), _DaemonPod, params)
        ):
            owner, spec = pod.metadata.controller, pod.spec
            if owner is None or owner.kind != "DaemonSet" or not spec.containers:
                continue
            is_plugin = is_plugin_name(owner.name, spec.containers[0].name)
            missed = untolerated(update.evicting_taints, spec.tolerations)
            if missed and (is_plugin or f"{pod.namespace}/{owner.name}" in operator):
                return f"the pod {pod.key} does not tolerate {missed[0]}"
            if update.reload and is_plugin and owner.name == update.reload.install.daemonset and spec.volumes:
                name = config.config_map_of(update.reload.install).name
                if not any(volume.config_map and volume.config_map.name == name for volume in spec.volumes):
                    return f"the pod {pod.key} does not mount the ConfigMap {name}"
        return ""

    async def _slices_unread(self) -> str:
        """A pod that has just arrived gets a moment to show in the readings, which may spare it."""
        view = self.view()
        has_numbers = any(use.slices for gpu in self._update.view.gpus for use in gpu.pods) or bool(
            view.gpus and view.capabilities.measures_pods
        )
        unsure = (each.pod for each in self._update.leaving(view, self._staying) if not each.certain)
        unread = [pod.key for pod in unsure if not (pod.terminating or view.uses_of(pod))]
        return f"there is no reading of {name_list(unread)}" if has_numbers and unread else ""

    async def _clear(self, node: Node) -> None:
        update = self._update
        options = replace(self._options, reason=self._options.reason or f"apply, pool {update.pool.name}")
        await self._check_profile()
        if update.may_evict:
            await self.drain(
                node, options, lambda view: [each.pod.uid for each in update.leaving(view, self._staying)]
            )
            await self._check_profile()
        else:
            await self.context.finish(cordon(self.context, node, options.reason, for_drain=True))

    async def _check_profile(self) -> None:
        """Hours may have passed since the preview, and a GitOps tool may have pruned or edited the key."""
        reload, context = self._update.reload, self.context
        if reload and reload.profile and not context.is_dry_run:
            wanted = self._plan.config.config_map_of(reload.install)
            found = await context.waiting.read(
                partial(get_if_exists, context.api, path_of(wanted), ConfigObject)
            )
            if found is None or found.data.get(reload.profile) != reload.text:
                raise GputopError(
                    f"the profile {reload.profile} in {wanted.title} has changed since the preview"
                )

    async def _relabel(self, record: NodeRecord) -> None:
        context, changes = self.context, self._update.changes

        def edit(node: Node) -> Patch | None:
            self._check_values(node)
            todo = changes.unlike(LabelsAndTaints.of_node(node))
            if todo and (busy := why_busy(node)):
                raise GputopError(busy)
            if todo and self._update.may_evict and not (node.spec.unschedulable or context.is_dry_run):
                raise GputopError("it was uncordoned meanwhile")
            patch = annotation_patch(node, APPLY_ANNOTATION, encode(record)) or {}
            if todo.labels:
                patch.setdefault("metadata", {})["labels"] = todo.labels
            if todo.taints:
                patch["spec"] = {"taints": todo.taints_after(node.spec.taints) or None}
            return patch or None

        if change := machine_change(self._update.node, changes, self._plan.config):
            # OpenShift copies the Machine's values to the node at once, so the record must be there by then.
            edit(await self.read())
            await self.annotate(APPLY_ANNOTATION, encode(record))
            await context.finish(patch_object(context, change))
        await self.write(edit)

    async def _await_reload(self, reload: Reload) -> None:
        context, options = self.context, self._options

        async def not_reloaded() -> str:
            node = await self.read()
            problem = why_busy(node) or slices_not_ready(node, reload)
            # Without a DaemonSet of the same install, nothing says that the labels will follow.
            if not problem and reload.install.discovery_daemonset:
                problem = labels_not_ready(node, reload)
            return problem or plugin_not_ready(await self.pods())

        async def not_labelled() -> str:
            return labels_not_ready(await self.read(), reload)

        if reload.switches and not (reload.changes_slices or context.is_dry_run):
            self.say("waiting: its slices stay the same, so nothing shows when the plugin has reloaded")
            await context.clock.sleep(context.timeouts.settle)
        await self.wait_until(not_reloaded, options.node_timeout)
        if problem := await self.wait_at_most(not_labelled, context.timeouts.settle):
            self.say(f"has its new slices, but {problem}", Severity.WARNING)

    async def _check_written(self) -> None:
        if self.context.is_dry_run:
            return
        if names := self._update.changes.unlike(LabelsAndTaints.of_node(await self.read())).names:
            raise GputopError(f"another controller has undone the change of its {name_list(names)}")
