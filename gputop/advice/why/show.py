"""The answer of `why`, for people."""

from collections.abc import Iterator

from gputop.advice.why.answer import Explanation, GpuSummary
from gputop.advice.why.pending import NodeFit
from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, demo_mark, heading
from gputop.render.table import Table
from gputop.util.text import name_list
from gputop.util.units import DASH, MIB, format_bytes, format_count, percent


def show_why(why: Explanation) -> Iterator[Block]:
    yield from demo_mark(why.demo)
    yield Paragraph(why.summary, "heading")
    if why.changes:
        yield from heading(f"The smallest change, for {why.node}" if why.node else "The smallest change")
    for change in why.changes:
        yield Paragraph(change.text, Severity.OK, 2)
        if change.command:
            yield Paragraph(change.command, "command", 4)
    for limit in why.limits:
        yield Paragraph(f"{limit.card}: {limit.message}.", Severity.ERROR, 2)
        if limit.fix:
            yield Paragraph(limit.fix, "command", 4)
    if why.nodes:
        yield from heading("Each node, the least change first")
        yield from _nodes(why.nodes)
    for card in why.cards:
        yield from _card(card, why.pod)
    if why.notes:
        yield Paragraph()
        yield from map(Paragraph, why.notes)


def _nodes(nodes: tuple[NodeFit, ...]) -> Iterator[Block]:
    alike: dict[str, list[str]] = {}
    for node in nodes:
        said = [*(reason.message for reason in node.reasons), *(f"unsure: {doubt}" for doubt in node.doubts)]
        said += [f"idle there: {name_list(one.pods)}" for one in node.changes if one.kind == "evict_idle"]
        alike.setdefault("; ".join(said) or "fits", []).append(node.name)
    for reasons, names in alike.items():
        yield Paragraph(name_list(names, 8), indent=2)
        yield Paragraph(reasons, Severity.OK if reasons == "fits" else Severity.WARNING, 4)


def _card(card: GpuSummary, asked: str) -> Iterator[Block]:
    yield from heading(
        f"{card.title}, {card.model or 'unknown model'}: busy {percent(card.utilization_ratio)}, "
        f"VRAM {percent(card.fill_ratio)}, encoder {percent(card.encoder_utilization_ratio)}"
    )
    rows = [
        (
            use.key + (" *" if use.key == asked else ""),
            format_bytes(use.memory_used_bytes),
            format_bytes(use.memory_budget_bytes) if use.holds_slice else "no slice",
            DASH if (rate := use.memory_growth_bytes_per_second) is None else f"{rate * 60 / MIB:+.0f}",
            percent(use.utilization_ratio),
            percent(use.encoder_utilization_ratio),
            format_count(use.encoder_sessions),
            format_count(use.encoder_fps),
        )
        for use in card.pods
    ]
    if rows:
        yield Table(("POD", "VRAM", "SHARE", "MiB/min", "GPU", "ENC", "NVENC", "FPS"), rows)
    if card.other_memory:
        yield Paragraph(f"No pod's: {card.other_memory}.")
