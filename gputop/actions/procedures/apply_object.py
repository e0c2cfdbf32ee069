"""Writing an apply's change to a ConfigMap, a ClusterPolicy, a MachineSet or a Machine."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from gputop.actions.context import ActionContext
from gputop.actions.procedures.node_work import FIELD_MANAGER
from gputop.actions.results import StepResult
from gputop.deviceplugin.managed_by import managed_by
from gputop.kube.lookup import get_if_exists
from gputop.kube.writes import Patch, dry_run_params, edit_object
from gputop.model.k8s.config_objects import ConfigObject
from gputop.pools.object_change import ObjectChange, path_of
from gputop.pools.pool_plan import PoolPlan
from gputop.pools.records import APPLY_ANNOTATION, ObjectRecord, encode, object_record
from gputop.util.errors import GputopError


async def configure(context: ActionContext, plan: PoolPlan, change: ObjectChange) -> None:
    """Make the change, with the record that can undo it, and enter the result in the ledger."""
    target = change.target

    async def write() -> None:
        context.ledger.enter(StepResult("configure", target, "no_answer"))
        try:
            await _write(context, change, encode(_record_of(context, plan, change)))
        except GputopError as error:
            context.ledger.enter(StepResult.of_error("configure", target, error))
            raise
        context.conclude(StepResult("configure", target, "deleted" if change.deletes else "configured"))

    await context.finish(write())


def _record_of(context: ActionContext, plan: PoolPlan, change: ObjectChange) -> ObjectRecord:
    earlier = object_record(change.target)
    if plan.is_rollback and earlier:
        return replace(
            earlier, state="applied" if change.still_needed else "rolled_back", fields=change.still_needed
        )
    fields, created = {field.path: field for field in change.fields}, not change.target.uid
    if earlier and earlier.identity == plan.revision.identity:
        created = earlier.created
        fields |= {each.path: replace(fields.get(each.path, each), old=each.old) for each in earlier.fields}
    return ObjectRecord(
        revision=plan.revision.number,
        digest=plan.revision.digest,
        by=context.user,
        at=context.clock.utc_now().replace(microsecond=0),
        state="applied",
        totals={name: total for name, total in plan.revision.totals.items() if change.pool in ("", name)},
        fields=tuple(fields.values()),
        created=created,
    )


async def _write(context: ActionContext, change: ObjectChange, record: str) -> None:
    target, api = change.target, context.api
    read = partial(get_if_exists, api, path_of(target), ConfigObject)
    params = {"fieldManager": FIELD_MANAGER} | dry_run_params(context.is_dry_run)

    async def has(is_wanted: Callable[[ConfigObject | None], bool]) -> bool:
        return not context.is_dry_run and is_wanted(await read())

    if change.deletes:
        unchanged = {
            "preconditions": {"uid": target.uid, "resourceVersion": target.metadata.resource_version}
        }
        delete = partial(
            api.send, "DELETE", path_of(target), unchanged, params=dry_run_params(context.is_dry_run)
        )
        await context.retry.write(delete, partial(has, lambda found: found is None))
    elif target.uid:
        await patch_object(context, change, record)
    else:
        meta = {"name": target.name, "namespace": target.namespace, "annotations": {APPLY_ANNOTATION: record}}
        body = {"apiVersion": target.api_version, "kind": target.kind, "metadata": meta} | change.patch
        create = partial(api.send, "POST", path_of(target).rpartition("/")[0], body, params=params)
        await context.retry.write(create, partial(has, lambda found: _record_on(found) == record))


def _record_on(obj: ConfigObject | None) -> str | None:
    return obj.metadata.annotations.get(APPLY_ANNOTATION) if obj else None


async def patch_object(context: ActionContext, change: ObjectChange, record: str | None = None) -> None:
    """Set the fields, provided that they are still as the preview showed them and have no other owner."""
    target = change.target

    def edit(current: ConfigObject) -> Patch | None:
        if owner := managed_by(current.metadata):
            raise GputopError(f"{target.title} belongs to {owner}. Make the change there.")
        found = [current.value_at(field.path) for field in change.fields]
        if any(
            value not in (field.old, field.new) for value, field in zip(found, change.fields, strict=True)
        ):
            raise GputopError(f"{target.title} has changed since the preview. Check it and retry.")
        if found == [field.new for field in change.fields] and record in (None, _record_on(current)):
            return None
        return change.patch | ({"metadata": {"annotations": {APPLY_ANNOTATION: record}}} if record else {})

    params = {"fieldManager": FIELD_MANAGER} | dry_run_params(context.is_dry_run)
    await edit_object(context.api, path_of(target), ConfigObject, edit, params, context.retry)
