"""The answer of `why`, for people."""

from collections.abc import Iterator

from gputop.advice.blocks import Block, Line, Table, demo_mark, heading, some
from gputop.advice.why.answer import CardAnswer, Why
from gputop.advice.why.waiting import NodeAnswer
from gputop.model.units import DASH, MIB, percent, size, whole


def show_why(why: Why) -> Iterator[Block]:
    yield from demo_mark(why.demo)
    yield Line(why.summary, "heading")
    if why.changes:
        yield from heading(f"The smallest change, for {why.node}" if why.node else "The smallest change")
    for change in why.changes:
        yield Line(change.text, "good", 2)
        if change.command:
            yield Line(change.command, "command", 4)
    for limit in why.limits:
        yield Line(f"{limit.card}: {limit.message}.", "bad", 2)
        if limit.fix:
            yield Line(limit.fix, "command", 4)
    if why.nodes:
        yield from heading("Each node, the least change first")
        yield from _nodes(why.nodes)
    for card in why.cards:
        yield from _card(card, why.pod)
    if why.notes:
        yield Line()
        yield from map(Line, why.notes)


def _nodes(nodes: tuple[NodeAnswer, ...]) -> Iterator[Block]:
    alike: dict[str, list[str]] = {}
    for node in nodes:
        said = [*(reason.message for reason in node.reasons), *(f"unsure: {doubt}" for doubt in node.doubts)]
        said += [f"idle there: {some(one.pods)}" for one in node.changes if one.kind == "evict_idle"]
        alike.setdefault("; ".join(said) or "fits", []).append(node.name)
    for reasons, names in alike.items():
        yield Line(some(names, 8), indent=2)
        yield Line(reasons, "good" if reasons == "fits" else "warn", 4)


def _card(card: CardAnswer, asked: str) -> Iterator[Block]:
    yield from heading(
        f"{card.title}, {card.model or 'unknown model'}: busy {percent(card.utilization_ratio)}, "
        f"VRAM {percent(card.fill_ratio)}, encoder {percent(card.encoder_utilization_ratio)}"
    )
    rows = [
        (
            use.key + (" *" if use.key == asked else ""),
            size(use.memory_used_bytes),
            size(use.memory_budget_bytes) if use.holds_slice else "no slice",
            DASH if (rate := use.memory_growth_bytes_per_second) is None else f"{rate * 60 / MIB:+.0f}",
            percent(use.utilization_ratio),
            percent(use.encoder_utilization_ratio),
            whole(use.encoder_sessions),
            whole(use.encoder_fps),
        )
        for use in card.pods
    ]
    if rows:
        yield Table(("POD", "VRAM", "SHARE", "MiB/min", "GPU", "ENC", "NVENC", "FPS"), rows)
    if card.other_memory:
        yield Line(f"No pod's: {card.other_memory}.")
