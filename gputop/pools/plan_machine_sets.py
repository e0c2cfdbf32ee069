"""Plans the changes to OpenShift's MachineSets, so that new nodes are born as their pool should be."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gputop.deviceplugin.install import CONFIG_LABEL
from gputop.deviceplugin.profile import Profile
from gputop.model.fleet import Fleet
from gputop.model.k8s.config_objects import ConfigObject
from gputop.model.k8s.scheduling import Taint
from gputop.pools.gpu_setup import GpuSetup
from gputop.pools.labels_and_taints import LabelsAndTaints
from gputop.pools.machine_sets import born_with, machine_sets_with_nodes, pools_of_empty_set, template_change
from gputop.pools.node_update import NodeUpdate
from gputop.pools.notes import Notes
from gputop.pools.object_change import ObjectChange
from gputop.pools.pool import Pool
from gputop.pools.profiles import CannotShareError, ProfileChooser, shares_as


class MachineSetPlan(NamedTuple):
    """The changes, the taints that new nodes then have, and what to say about them."""

    changes: list[ObjectChange]
    taints: list[Taint]
    warnings: Notes
    refusals: Notes


def plan_machine_sets(
    pools: Sequence[Pool],
    updates: Mapping[str, NodeUpdate],
    choosers: Sequence[ProfileChooser],
    fleet: Fleet,
    config: GpuSetup,
) -> MachineSetPlan:
    """`updates` has every node of the pools, by name."""
    plan, covered = MachineSetPlan([], [], Notes(), Notes()), set[str]()
    for machine_set, views in machine_sets_with_nodes(config, fleet.by_name.values()):
        own = [updates[view.name] for view in views if view.name in updates]
        claims = [update.pool for update in own] if views else pools_of_empty_set(machine_set, pools)
        if not claims:
            continue
        pool = claims[0]
        if len(own) < len(views) or any(
            (each.sharing, each.wanted) != (pool.sharing, pool.wanted) for each in claims
        ):
            text = "{} stays as it is, since its nodes are not all in one pool."
            plan.warnings.add("mixed_machine_set", text, machine_set.title)
            continue
        covered.update(view.name for view in views)
        plan.taints.extend(pool.wanted.blocking_taints)
        install = config.install_of(own[0].view, pool.wanted) if own else next(iter(config.installs), None)
        chooser = next((each for each in choosers if each.install is install), None)
        try:
            key = _profile_for(machine_set, pool, own, chooser) if chooser else ""
        except CannotShareError as error:
            plan.refusals.add(
                "cannot_share", f"For {{}}, {pool.sharing} is not possible: {error}", machine_set.title
            )
            continue
        if change := template_change(
            machine_set, pool.wanted | LabelsAndTaints(labels={CONFIG_LABEL: key} if key else {})
        ):
            plan.changes.append(change._replace(pool=pool.name))
    for name, update in updates.items():
        if update.reload and update.reload.switches and name not in covered:
            text = f"A new node has the default profile until an apply or {CONFIG_LABEL} gives it {{}}."
            plan.warnings.add("new_nodes", text, update.reload.profile)
    return plan


def _profile_for(
    machine_set: ConfigObject, pool: Pool, own: Sequence[NodeUpdate], chooser: ProfileChooser
) -> str:
    """Return the key of the profile that the MachineSet must select, or nothing if it is right as it is."""
    install = chooser.install
    if pool.sharing is None or not install.follows_labels:
        return ""
    if own and own[0].reload:
        return own[0].reload.profile
    born = install.profile_of(born_with(machine_set).labels_after({}))
    if shares_as(born, pool.sharing):
        return ""
    base = install.profile_of(own[0].view.labels) if own else born
    return chooser.key_for(base or Profile(""), pool.sharing)
