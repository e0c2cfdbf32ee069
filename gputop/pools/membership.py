"""Decides which pool each node is in."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Node
from gputop.plan.why import Why
from gputop.pools.pool import Pool
from gputop.pools.records import node_record
from gputop.util.text import excerpt, name_list, suggestion

_MOST_EXPLAINED = 5


class Membership(NamedTuple):
    """Each node's pool by the node's name, and what is wrong with the pools' claims."""

    pools: dict[str, Pool]
    warnings: list[Why]
    refusals: list[Why]


def assign_pools(pools: Sequence[Pool], fleet: Fleet) -> Membership:
    """A node that two pools claim is refused, also if the second would claim it only with its new labels."""
    nodes = [view.node for _, view in sorted(fleet.by_name.items()) if view.node]
    selecting = [pool for pool in pools if pool.selector]
    naming: dict[str, list[Pool]] = {}
    for pool in pools:
        for name in dict.fromkeys(pool.nodes):
            naming.setdefault(name, []).append(pool)
    members, contested = {}, dict[tuple[str, str], list[str]]()
    for node in nodes:
        claims = [*naming.get(node.name, ()), *(pool for pool in selecting if pool.claims(node))]
        if not (claims := claims or _interrupted_in(node, selecting)):
            continue
        after = claims[0].wanted.applied_to(node)
        if others := claims[1:] or [
            pool for pool in selecting if pool is not claims[0] and pool.claims(after)
        ]:
            contested.setdefault((claims[0].title, others[0].title), []).append(node.name)
        else:
            members[node.name] = claims[0]
    refusals = [
        Why(
            f"Both {first} and {second} claim {name_list(names)}. A node can be in only one pool", "two_pools"
        )
        for (first, second), names in contested.items()
    ]
    known = {node.name for node in nodes}
    missing = [name for name in naming if name not in known]
    warnings = [
        Why(
            f"There is no node {excerpt(name)} for {naming[name][0].title}.{suggestion(name, known)}",
            "missing_node",
        )
        for name in missing[:_MOST_EXPLAINED]
    ]
    if rest := missing[_MOST_EXPLAINED:]:
        warnings.append(Why(f"These nodes are missing too: {name_list(rest, 20)}.", "missing_node"))
    warnings += [
        Why(f"No node matches {pool.selector}, the selector of {pool.title}.", "empty_pool")
        for pool in selecting
        if not any(map(pool.claims, nodes))
    ]
    return Membership(members, warnings, refusals)


def _interrupted_in(node: Node, pools: Sequence[Pool]) -> list[Pool]:
    """A pool's own labels may have taken a node out of its selector before the apply was interrupted."""
    record = node_record(node)
    return [pool for pool in pools if record and record.is_unfinished and pool.name == record.pool.name]
