"""The answer of `advise`, for people."""

from collections.abc import Iterator

from gputop.advice.capacity.answer import CapacityAdvice, ModelCapacity, NodeLoss
from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, demo_mark, heading
from gputop.render.table import Table
from gputop.util.text import name_list, plural
from gputop.util.units import DASH, format_bytes, format_count, percent


def headline(advice: CapacityAdvice) -> str:
    if not advice.models:
        return "No node has cards that can be shared by slices, or none matches."
    if advice.free_slices is None:
        return (
            "Free slices are unknown: they take the right to list every pod, or a feed that asks the kubelet."
        )
    free = f"{plural(advice.free_slices, 'slice')} free"
    if advice.fits is None:
        return (
            f"{free}; at most {_more(advice.unjudged_slices)}. How many really do is unknown without each "
            "pod's VRAM; see `gputop doctor`."
        )
    said = f"{free}; {_more(advice.fits)}"
    if (loss := advice.without_largest) and loss.stranded:
        said += f". With {loss.node} lost, {loss.stranded} of its sessions would find no card of their model"
    elif loss:
        said += f", or {loss.fits} with {loss.node} lost"
    unjudged = (
        f" {plural(advice.unjudged_slices, 'free slice')} cannot be judged." if advice.unjudged_slices else ""
    )
    return f"{said}.{unjudged}"


def _more(count: int) -> str:
    return f"{count} more {'session fits' if count == 1 else 'sessions fit'}"


def _loss(loss: NodeLoss | None) -> str:
    return DASH if loss is None else f"{loss.stranded} stranded" if loss.stranded else str(loss.fits)


def _guideline(pool: ModelCapacity) -> str:
    return "–".join(map(str, dict.fromkeys(pool.replicas.guideline or ()))) or DASH


def replica_remarks(advice: CapacityAdvice) -> Iterator[str]:
    for pool in advice.models:
        if pool.replicas.advised:
            yield (
                f"Advised for the {pool.model}: {pool.replicas.advised}, by {pool.replicas.limit} "
                f"({pool.session.basis})."
            )


def show_advice(advice: CapacityAdvice) -> Iterator[Block]:
    pools = advice.models
    yield from demo_mark(advice.demo)
    yield Paragraph(headline(advice), "heading")
    if pools:
        yield Paragraph()
        yield Table(
            ("MODEL", "NODES", "FREE", "FIT", "LIMIT", "LARGEST NODE LOST"),
            [
                (
                    p.model,
                    str(len(p.nodes)),
                    format_count(p.free_slices),
                    format_count(p.fits),
                    p.limit,
                    _loss(p.without_largest),
                )
                for p in pools
            ],
        )
        yield from heading("A session, at its p95")
        yield Table(
            ("MODEL", "VRAM", "ENC", "RESTS ON"),
            [
                (
                    p.model,
                    format_bytes(p.session.memory_bytes),
                    percent(p.session.encoder_ratio),
                    p.session.basis,
                )
                for p in pools
            ],
        )
        yield from heading("Replicas of each card")
        yield Table(
            ("MODEL", "NOW", "GUIDELINE", "ADVISED", "LIMIT"),
            [
                (
                    p.model,
                    ",".join(map(str, p.replicas.now)) or DASH,
                    _guideline(p),
                    format_count(p.replicas.advised),
                    p.replicas.limit,
                )
                for p in pools
            ],
        )
    yield Paragraph()
    if thin := [pool.model for pool in pools if pool.session.pods and pool.session.thin]:
        models = "every model" if len(thin) == len(pools) > 1 else name_list(thin, 10)
        yield Paragraph(f"There is little data for {models}: under 5 pods, or under a day.", Severity.WARNING)
    yield from map(Paragraph, advice.notes)
    if advice.rollouts:
        yield Paragraph(
            "For the ConfigMap, and the steps that put it into effect, add -o yaml to this command."
        )
    elif any(pool.replicas.advised is None for pool in pools):
        yield Paragraph("For the ConfigMap with a count of your own, add --replicas N to this command.")
