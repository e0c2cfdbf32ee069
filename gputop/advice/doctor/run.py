"""Run every check, and lay out the findings for people."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gputop.advice.doctor.monitoring import check_monitoring
from gputop.advice.doctor.nodes import check_nodes
from gputop.advice.doctor.pods import check_pods
from gputop.advice.doctor.replica_config import ReplicaCounts, check_replica_config, replica_counts
from gputop.advice.doctor.self_check import check_feeds, check_permissions
from gputop.deviceplugin.discover import find_installs
from gputop.deviceplugin.install import install_on
from gputop.feeds.monitor import Monitor
from gputop.model.base import Record
from gputop.model.finding import SKIPPED, Finding, skipped
from gputop.model.fleet import Fleet
from gputop.model.severity import Severity, rank
from gputop.render.blocks import Block, Paragraph, demo_mark, heading
from gputop.render.table import Table
from gputop.util.text import name_list, plural
from gputop.util.units import DASH, format_count

_MOST_FIXES = 4


class DoctorReport(Record, frozen=True, kw_only=True):
    version: int = 1
    demo: bool = False
    findings: tuple[Finding, ...]
    nodes: tuple[ReplicaCounts, ...] = ()

    @property
    def failed(self) -> bool:
        return any(finding.severity == Severity.ERROR for finding in self.findings)


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda one: (rank(one.severity), one.skipped)))


async def run_checks(monitor: Monitor, fleet: Fleet, namespace: str | None) -> DoctorReport:
    installs, rights, monitoring = await asyncio.gather(
        find_installs(monitor.api, fleet), check_permissions(monitor, fleet), check_monitoring(monitor.api)
    )
    findings = [
        *check_replica_config(fleet, installs),
        *check_nodes(fleet, installs.found, monitor.settings),
        *check_pods(fleet, installs.found, monitor.settings, namespace),
        *check_feeds(monitor, fleet),
        *rights,
        *monitoring,
    ]
    if not any(view.node for view in fleet.by_name.values()):
        why = "no Node object can be seen" if monitor.api else "there is no cluster"
        findings.append(skipped("chain", "config, labels, capacity and taints", why))
    chains = (replica_counts(view, install_on(view, installs.found)) for view in fleet.nodes if view.node)
    return DoctorReport(demo=fleet.demo, findings=by_severity(findings), nodes=tuple(chains))


def show_doctor_report(checkup: DoctorReport) -> Iterator[Block]:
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
    worst = next((each for each in (Severity.ERROR, Severity.WARNING) if counts[each]), Severity.OK)
    yield Paragraph()
    yield Paragraph(
        f"{plural(counts['error'], 'error')}, {plural(counts['warning'], 'warning')}, "
        f"{plural(counts['skipped'], 'check')} skipped.",
        worst,
    )


def _findings(alike: Sequence[Finding]) -> Iterator[Paragraph]:
    """The same fault of many nodes or pods is told once."""
    first, subjects = alike[0], _subjects([one.subject for one in alike])
    if first.skipped:
        yield Paragraph(f"skipped: {first.subject}: {first.message.removeprefix(SKIPPED)}")
    else:
        yield Paragraph(
            f"{first.severity}: {subjects}", "heading" if first.severity == Severity.INFO else first.severity
        )
        yield Paragraph(first.message, indent=2)
    fixes = list(dict.fromkeys(one.fix for one in alike if one.fix))
    yield from (Paragraph(fix, "command", 4) for fix in fixes[:_MOST_FIXES])
    if len(fixes) > _MOST_FIXES:
        yield Paragraph(f"and {len(fixes) - _MOST_FIXES} more, which -o json lists", indent=4)


def _subjects(subjects: Sequence[str]) -> str:
    """Such as `pod a, b`."""
    kind = subjects[0].partition(" ")[0] + " "
    if kind in ("node ", "pod ") and all(subject.startswith(kind) for subject in subjects):
        return kind + name_list((subject.removeprefix(kind) for subject in subjects), 8)
    return name_list(subjects, 8)


def _cards(chains: Sequence[ReplicaCounts]) -> Table:
    """Nodes that are built alike share a row, so one that has lost something stands alone."""
    alike: dict[tuple[int | None, ...], list[ReplicaCounts]] = {}
    for one in chains:
        built = (one.cards_labelled, one.cards_seen, one.slices_capacity, one.slices_allocatable)
        alike.setdefault(built, []).append(one)
    rows = []
    for counts, nodes in alike.items():
        used = [one.slices_used for one in nodes if one.slices_used is not None]
        extent = " to ".join(map(str, sorted({min(used), max(used)}))) if used else DASH
        rows.append((name_list((one.node for one in nodes), 2), *map(format_count, counts), extent))
    return Table(("NODE", "CARDS", "SEEN", "SLICES", "HEALTHY", "HELD"), rows)


def _chains(chains: Iterable[ReplicaCounts]) -> Table:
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
    return Table(header, [(name_list(names, 2), *cells) for cells, names in alike.items()])
