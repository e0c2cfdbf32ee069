"""Run every check, and lay out the findings for people."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gputop.advice.blocks import Block, Line, Table, Tone, demo_mark, heading, some
from gputop.advice.doctor.chain import Chain, check_chain, trace
from gputop.advice.doctor.finding import SEVERITIES, SKIPPED, Finding, skipped
from gputop.advice.doctor.monitoring import check_monitoring
from gputop.advice.doctor.nodes import check_nodes
from gputop.advice.doctor.own import check_feeds, check_rights
from gputop.advice.doctor.pods import check_pods
from gputop.advice.plugin.discover import find_installs
from gputop.advice.plugin.install import install_on
from gputop.feeds.monitor import Monitor
from gputop.model.fleet import Fleet
from gputop.model.readings import Value
from gputop.model.text import plural
from gputop.model.units import DASH, whole

_TONES: dict[str, Tone] = {"error": "bad", "warning": "warn"}
_MOST_FIXES = 4


class Checkup(Value, frozen=True, kw_only=True):
    version: int = 1
    demo: bool = False
    findings: tuple[Finding, ...]
    nodes: tuple[Chain, ...] = ()

    @property
    def failed(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)


def gravest_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(
        sorted(dict.fromkeys(findings), key=lambda one: (SEVERITIES.index(one.severity), one.skipped))
    )


async def examine(monitor: Monitor, fleet: Fleet, namespace: str | None) -> Checkup:
    installs, rights, monitoring = await asyncio.gather(
        find_installs(monitor.api, fleet), check_rights(monitor, fleet), check_monitoring(monitor.api)
    )
    findings = [
        *check_chain(fleet, installs),
        *check_nodes(fleet, installs.found, monitor.settings),
        *check_pods(fleet, installs.found, monitor.settings, namespace),
        *check_feeds(monitor, fleet),
        *rights,
        *monitoring,
    ]
    if not any(view.node for view in fleet.by_name.values()):
        why = "no Node object can be seen" if monitor.api else "there is no cluster"
        findings.append(skipped("chain", "config, labels, capacity and taints", why))
    chains = (trace(view, install_on(view, installs.found)) for view in fleet.nodes if view.node)
    return Checkup(demo=fleet.demo, findings=gravest_first(findings), nodes=tuple(chains))


def show_checkup(checkup: Checkup) -> Iterator[Block]:
    yield from demo_mark(checkup.demo)
    alike: dict[tuple[str, str], list[Finding]] = {}
    for finding in checkup.findings:
        key = finding.subject if finding.skipped else finding.severity
        alike.setdefault((key, finding.message), []).append(finding)
    for findings in alike.values():
        yield from _findings(findings)
    if checkup.nodes:
        yield from heading("Cards and slices of each node")
        yield _cards(checkup.nodes)
        yield from heading("Replicas of each card, by each link of the chain")
        yield _chains(checkup.nodes)
    counts = Counter("skipped" if finding.skipped else finding.severity for finding in checkup.findings)
    yield Line()
    yield Line(
        f"{plural(counts['error'], 'error')}, {plural(counts['warning'], 'warning')}, "
        f"{plural(counts['skipped'], 'check')} skipped.",
        "bad" if counts["error"] else "warn" if counts["warning"] else "good",
    )


def _findings(alike: Sequence[Finding]) -> Iterator[Line]:
    """The same fault of many nodes or pods is told once."""
    first, subjects = alike[0], _subjects([one.subject for one in alike])
    if first.skipped:
        yield Line(f"skipped: {first.subject}: {first.message.removeprefix(SKIPPED)}")
    else:
        yield Line(f"{first.severity}: {subjects}", _TONES.get(first.severity, "heading"))
        yield Line(first.message, indent=2)
    fixes = list(dict.fromkeys(one.fix for one in alike if one.fix))
    yield from (Line(fix, "command", 4) for fix in fixes[:_MOST_FIXES])
    if len(fixes) > _MOST_FIXES:
        yield Line(f"and {len(fixes) - _MOST_FIXES} more, which -o json lists", indent=4)


def _subjects(subjects: Sequence[str]) -> str:
    """Such as `pod a, b`."""
    kind = subjects[0].partition(" ")[0] + " "
    if kind in ("node ", "pod ") and all(subject.startswith(kind) for subject in subjects):
        return kind + some((subject.removeprefix(kind) for subject in subjects), 8)
    return some(subjects, 8)


def _cards(chains: Sequence[Chain]) -> Table:
    """Nodes that are built alike share a row, so one that has lost something stands alone."""
    alike: dict[tuple[int | None, ...], list[Chain]] = {}
    for one in chains:
        built = (one.cards_labelled, one.cards_seen, one.slices_capacity, one.slices_allocatable)
        alike.setdefault(built, []).append(one)
    rows = []
    for counts, nodes in alike.items():
        used = [one.slices_used for one in nodes if one.slices_used is not None]
        extent = " to ".join(map(str, sorted({min(used), max(used)}))) if used else DASH
        rows.append((some((one.node for one in nodes), 2), *map(whole, counts), extent))
    return Table(("NODE", "CARDS", "SEEN", "SLICES", "HEALTHY", "HELD"), rows)


def _chains(chains: Iterable[Chain]) -> Table:
    alike: dict[tuple[str, ...], list[str]] = {}
    for chain in chains:
        counts = (chain.by_config, chain.by_label, chain.by_capacity, chain.by_kubelet)
        cells = (
            chain.profile or DASH,
            chain.selected_by or DASH,
            *(DASH if n is None else f"{n:g}" for n in counts),
        )
        alike.setdefault(cells, []).append(chain.node)
    header = ("NODE", "PROFILE", "SELECTED BY", "CONFIG", "LABEL", "CAPACITY", "KUBELET")
    return Table(header, [(some(names, 2), *cells) for cells, names in alike.items()])
