"""The answer of `advise`, for people."""

from collections.abc import Iterator

from gputop.advice.advise.answer import Advice, Loss, Pool
from gputop.advice.blocks import Block, Line, Table, demo_mark, heading, some
from gputop.model.text import plural
from gputop.model.units import DASH, percent, size, whole


def headline(advice: Advice) -> str:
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


def _loss(loss: Loss | None) -> str:
    return DASH if loss is None else f"{loss.stranded} stranded" if loss.stranded else str(loss.fits)


def _guideline(pool: Pool) -> str:
    return "–".join(map(str, dict.fromkeys(pool.replicas.guideline or ()))) or DASH


def replica_remarks(advice: Advice) -> Iterator[str]:
    for pool in advice.models:
        if pool.replicas.advised:
            yield (
                f"Advised for the {pool.model}: {pool.replicas.advised}, by {pool.replicas.limit} "
                f"({pool.session.basis})."
            )


def show_advice(advice: Advice) -> Iterator[Block]:
    pools = advice.models
    yield from demo_mark(advice.demo)
    yield Line(headline(advice), "heading")
    if pools:
        yield Line()
        yield Table(
            ("MODEL", "NODES", "FREE", "FIT", "LIMIT", "LARGEST NODE LOST"),
            [
                (
                    p.model,
                    str(len(p.nodes)),
                    whole(p.free_slices),
                    whole(p.fits),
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
                (p.model, size(p.session.memory_bytes), percent(p.session.encoder_ratio), p.session.basis)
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
                    whole(p.replicas.advised),
                    p.replicas.limit,
                )
                for p in pools
            ],
        )
    yield Line()
    if thin := [pool.model for pool in pools if pool.session.pods and pool.session.thin]:
        models = "every model" if len(thin) == len(pools) > 1 else some(thin, 10)
        yield Line(f"There is little data for {models}: under 5 pods, or under a day.", "warn")
    yield from map(Line, advice.notes)
    if advice.rollouts:
        yield Line("For the ConfigMap, and the steps that put it into effect, add -o yaml to this command.")
    elif any(pool.replicas.advised is None for pool in pools):
        yield Line("For the ConfigMap with a count of your own, add --replicas N to this command.")
