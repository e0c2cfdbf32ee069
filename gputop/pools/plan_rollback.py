"""Plans the rollback of the last apply, from the records that it left."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from gputop.deviceplugin.install import CONFIG_LABEL
from gputop.deviceplugin.managed_by import managed_by
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.config_objects import ConfigObject
from gputop.plan.why import Why
from gputop.pools.gpu_setup import GpuSetup, install_for
from gputop.pools.install_changes import (
    PLUGIN_CONFIG,
    TOLERATIONS,
    operator_tolerations,
    restart_harms,
    restart_warnings,
    untolerated,
)
from gputop.pools.labels_and_taints import LabelsAndTaints
from gputop.pools.machine_sets import born_with
from gputop.pools.node_update import NodeUpdate, why_held
from gputop.pools.object_change import ObjectChange, field_changes
from gputop.pools.pool_plan import PoolPlan
from gputop.pools.records import (
    ApplyRecord,
    FieldChange,
    NodeRecord,
    ObjectRecord,
    node_record,
    object_record,
)
from gputop.pools.reload import plan_reload
from gputop.pools.revision import Revision, all_records, last_apply
from gputop.util.text import name_list


def plan_rollback(pools: Collection[str] | None, fleet: Fleet, config: GpuSetup) -> PoolPlan:
    """Plan to undo the last apply that changed one of these pools, or any pool for None."""
    last = last_apply(all_records(fleet, config), pools)
    plan = PoolPlan(config, is_rollback=True)
    if problem := config.installs_unread or config.machines_unread:
        return plan._replace(refusals=[Why(f"The set-up cannot be read: {problem}", "objects_unreadable")])
    return _Planner(fleet, config, last[0], pools).plan() if last else plan


class _Planner:
    """Restores a value only where it is still the one that the apply wrote, and nothing else needs it."""

    def __init__(
        self, fleet: Fleet, config: GpuSetup, last: ApplyRecord, pools: Collection[str] | None
    ) -> None:
        self._fleet, self._config, self._last, self._pools = fleet, config, last, pools
        self._warnings: list[Why] = []
        self._refusals: list[Why] = []

    def plan(self) -> PoolPlan:
        config = self._config
        updates = [
            self._update_of(view, record)
            for _, view in sorted(self._fleet.by_name.items())
            if (record := node_record(view.node)) and self._is_open(record)
        ]
        first = [self._undo(obj, record, []) for obj, record in self._recorded(config.machine_sets)]
        remaining = self._values_after(updates, first)
        policies = [
            self._undo_policy(obj, record, remaining) for obj, record in self._recorded([config.policy])
        ]
        maps = [
            self._undo_config_map(obj, record, remaining, policies)
            for obj, record in self._recorded(list(config.config_maps.values()))
        ]
        is_held = any(update.held for update in updates)
        return PoolPlan(
            config,
            Revision(*self._last.identity),
            list(filter(_has_effect, first)),
            updates,
            [change._replace(waits=is_held) for change in (*policies, *maps) if _has_effect(change)],
            warnings=self._warnings,
            refusals=self._refusals,
            is_rollback=True,
        )

    def _is_open(self, record: NodeRecord | ObjectRecord) -> bool:
        is_meant = self._pools is None or not record.totals.keys().isdisjoint(self._pools)
        return is_meant and record.identity == self._last.identity and record.state != "rolled_back"

    def _recorded(
        self, objects: Sequence[ConfigObject | None]
    ) -> Iterator[tuple[ConfigObject, ObjectRecord]]:
        return (
            (obj, record)
            for obj in objects
            if obj and (record := object_record(obj)) and self._is_open(record)
        )

    def _update_of(self, view: NodeView, record: NodeRecord) -> NodeUpdate:
        assert view.node is not None
        now = LabelsAndTaints.of_node(view.node)
        differing = record.previous.unlike(now)
        changes = differing.without(record.written.unlike(now))
        if overwritten := differing.without(changes).names:
            text = f"On {view.name}, someone has changed the {name_list(overwritten)} since. That stays."
            self._warnings.append(Why(text, "changed_since"))
        reload, install = None, install_for(view, self._config.installs)
        if CONFIG_LABEL in changes.labels or (record.is_unfinished and CONFIG_LABEL in record.written.labels):
            labels = changes.labels_after(view.labels)
            if install and (profile := install.profile_of(labels)):
                reload = plan_reload(view, install, install.select(labels).name, profile.text, record.gpus)
            else:
                text = f"The profile that {view.name} had is gone, or the plugin would not load it"
                self._refusals.append(Why(text, "bad_profile"))
        update = NodeUpdate(view, record.pool, changes, reload)
        return update._replace(held=why_held(update, view.node, self._config))

    def _values_after(
        self, updates: Sequence[NodeUpdate], changes: Sequence[ObjectChange]
    ) -> list[LabelsAndTaints]:
        """Return the labels and taints that each GPU node and each MachineSet has after the rollback."""
        undone = {update.view.name: update.changes for update in updates}
        values = [
            LabelsAndTaints.of_node(view.node) | undone.get(view.name, LabelsAndTaints())
            for view in self._fleet.nodes
            if view.node
        ]
        changed = {change.target.key: change.result for change in changes if change.is_written}
        return values + [born_with(changed.get(each.key, each)) for each in self._config.machine_sets]

    def _undo(self, obj: ConfigObject, record: ObjectRecord, needed: Sequence[FieldChange]) -> ObjectChange:
        overwritten = [
            field for field in record.fields if obj.value_at(field.path) not in (field.old, field.new)
        ]
        for fields, cause, code in (
            (overwritten, "someone has changed it since", "changed_since"),
            (needed, "nodes still need it", "in_use"),
        ):
            if paths := name_list(".".join(field.path) for field in fields):
                self._warnings.append(Why(f"In {obj.title}, {paths} stays: {cause}.", code))
        undone = field_changes(
            obj, ((each.path, each.old) for each in record.fields if each not in (*overwritten, *needed))
        )
        return ObjectChange(obj, undone, managed_by(obj.metadata), still_needed=tuple(needed))

    def _undo_policy(
        self, policy: ConfigObject, record: ObjectRecord, values: Sequence[LabelsAndTaints]
    ) -> ObjectChange:
        install = next((each for each in self._config.installs if each.by_operator), None)
        is_selected = any(
            each.labels.get(CONFIG_LABEL) in ((install and install.data) or ()) for each in values
        )
        taints = [taint for each in values for taint in each.blocking_taints]

        def is_needed(field: FieldChange) -> bool:
            if field.path != TOLERATIONS:
                return is_selected
            return untolerated(taints, operator_tolerations(field.old)) != untolerated(
                taints, operator_tolerations(field.new)
            )

        change = self._undo(policy, record, list(filter(is_needed, record.fields)))
        if change.fields:
            self._warnings += restart_warnings(change, install)
        if change.fields and change.is_written and install:
            # The nodes that are rolled back have reloaded by then.
            others = (
                view
                for view in self._config.nodes_of(install, self._fleet)
                if not (
                    (own := node_record(view.node))
                    and self._is_open(own)
                    and CONFIG_LABEL in own.written.labels
                )
            )
            name = change.result.value_at((*PLUGIN_CONFIG, "name")) or ""
            self._refusals += restart_harms(install, replace(install, config_map=name), others)
        return change

    def _undo_config_map(
        self,
        config_map: ConfigObject,
        record: ObjectRecord,
        values: Sequence[LabelsAndTaints],
        policies: Sequence[ObjectChange],
    ) -> ObjectChange:
        is_released = any(
            each.is_written and not each.result.value_at((*PLUGIN_CONFIG, "name")) for each in policies
        )
        readers = [
            install
            for install in self._config.installs
            if f"{install.namespace}/{install.config_map}" == config_map.key
            and not (is_released and install.by_operator)
        ]
        used = {install.default for install in readers} | {each.labels.get(CONFIG_LABEL) for each in values}
        needed = [field for field in record.fields if readers and field.path[-1] in used]
        change = self._undo(config_map, record, needed)
        return change._replace(deletes=record.created and not readers and not change.result.data)


def _has_effect(change: ObjectChange) -> bool:
    return bool(change.fields or change.deletes)
