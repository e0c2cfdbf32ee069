"""Run every check, and lay out the findings for people."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator

from gputop.advice.blocks import Block, Line, Table, Tone, demo_mark, some
from gputop.advice.doctor.chain import Chain, check_chain, trace
from gputop.advice.doctor.finding import SEVERITIES, Finding, skipped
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
from gputop.model.units import DASH

_TONES: dict[str, Tone] = {"error": "bad", "warning": "warn"}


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
    for finding in checkup.findings:
        word = "skipped" if finding.skipped else finding.severity
        yield Line(f"{word}: {finding.subject}", _TONES.get(word, "heading"))
        yield Line(finding.message, indent=2)
        if finding.fix:
            yield Line(finding.fix, "command", 4)
    if checkup.nodes:
        yield Line()
        yield Line("Replicas of each card, by each link of the chain", "heading")
        yield _chains(checkup.nodes)
    counts = Counter("skipped" if finding.skipped else finding.severity for finding in checkup.findings)
    yield Line()
    yield Line(
        f"{plural(counts['error'], 'error')}, {plural(counts['warning'], 'warning')}, "
        f"{plural(counts['skipped'], 'check')} skipped.",
        "bad" if counts["error"] else "warn" if counts["warning"] else "good",
    )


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
