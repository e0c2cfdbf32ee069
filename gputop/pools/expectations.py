"""Checks what a pool expects of its nodes and gputop does not install, such as the driver's version."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gputop.deviceplugin.install import plugin_pods
from gputop.model.fleet import NodeView, driver_of
from gputop.plan.why import Why
from gputop.pools.pool import Expectations, Pool
from gputop.util.text import name_list
from gputop.util.units import format_bytes, parse_milli, parse_quantity


class _Check(NamedTuple):
    what: str
    wanted: str
    found: str | None
    """None if it is unknown."""
    is_met: bool


def unmet_expectations(members: Iterable[tuple[NodeView, Pool]]) -> list[Why]:
    """Return a warning for each expectation that nodes miss, or that cannot be checked on them."""
    groups: dict[tuple[str, str, str | None], list[str]] = {}
    for view, pool in members:
        for what, wanted, found, is_met in _checks(view, pool.expect):
            if found is None or not is_met:
                groups.setdefault((what, wanted, found), []).append(view.name)
    return [
        Why(f"On {name_list(names)}, {what} is unknown. {wanted} is expected.", "not_checked")
        if found is None
        else Why(f"On {name_list(names)}, {what} is {found}, but {wanted} is expected.", "unexpected")
        for (what, wanted, found), names in groups.items()
    ]


def count_working_gpus(view: NodeView) -> int | None:
    return sum(gpu.up for gpu in view.gpus) if view.gpus else view.inventory.cards


def _checks(view: NodeView, expect: Expectations) -> Iterator[_Check]:
    if expect.driver:
        yield _version_check("the driver's version", expect.driver, driver_of(view))
    if expect.plugin:
        images = (container.image for pod in plugin_pods(view) for container in pod.spec.containers)
        tags = (tag[1] for image in images if (tag := re.search(r":(v?[0-9]+\.[^/@:]*)(@|$)", image)))
        yield _version_check("the device plugin's version", expect.plugin, next(tags, ""))
    if expect.gpus is not None:
        count = count_working_gpus(view)
        found = None if count is None else str(count)
        yield _Check("the number of GPUs", str(expect.gpus), found, count == expect.gpus)
    if expect.persistence_mode is not None:
        modes = {gpu.persistence_mode for gpu in view.gpus} - {None}
        wanted, other = ("on", "off") if expect.persistence_mode else ("off", "on")
        yield _Check("persistence mode", wanted, other if modes else None, modes == {expect.persistence_mode})
    yield from _reserve_checks(view, expect)


def _version_check(what: str, wanted: str, found: str) -> _Check:
    def parts(version: str) -> list[str]:
        return [part.lstrip("0") for part in re.split("[-.]", version.removeprefix("v"))]

    return _Check(what, wanted, found or None, parts(found)[: len(parts(wanted))] == parts(wanted))


def _reserve_checks(view: NodeView, expect: Expectations) -> Iterator[_Check]:
    """The kubelet holds back its other reserves and its eviction threshold too, so more is no miss."""

    def held_back(resource: str) -> int | None:
        node = view.node
        is_known = node and resource in node.capacity and resource in node.allocatable
        return node.capacity[resource] - node.allocatable[resource] if node and is_known else None

    if wanted := expect.reserved_cpu:
        cpu = held_back("cpu")
        found = None if cpu is None else f"{cpu / 1000:g}"
        yield _Check("the reserved CPU", f"{wanted} or more", found, (cpu or 0) >= parse_milli(wanted))
    if wanted := expect.reserved_memory:
        memory = held_back("memory")
        found = None if memory is None else format_bytes(memory)
        yield _Check(
            "the reserved memory", f"{wanted} or more", found, (memory or 0) >= parse_quantity(wanted)
        )
