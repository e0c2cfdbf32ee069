"""Formats the result of `advise` as text."""

from collections.abc import Iterator, Sequence

from gputop.advice.capacity.answer import CapacityAdvice, ModelCapacity, NodeLoss
from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, demo_mark, heading
from gputop.render.table import Table
from gputop.util.text import name_list, plural
from gputop.util.units import DASH, DAY, format_bytes, format_count, format_duration, percent


def headline(advice: CapacityAdvice) -> str:
    """Summarise the advice: the free slices, how many more sessions fit, and the effect of a node failure."""
    if not advice.models:
        return "No matching node has GPUs that can be shared as replicas."
    if advice.free_slices is None:
        return (
            "Free slices are unknown: counting them needs the RBAC permission to list all pods, or a feed "
            "that reads the kubelet."
        )
    free = f"{plural(advice.free_slices, 'slice')} free"
    if advice.fits is None:
        return (
            f"{free}; at most {_sessions_fit(advice.unjudged_slices)}. The exact number is unknown without "
            "per-pod VRAM readings; see `gputop doctor`."
        )
    summary = f"{free}; {_sessions_fit(advice.fits)}"
    if (loss := advice.without_largest) and loss.stranded:
        summary += (
            f". If {loss.node} fails, {loss.stranded} of its sessions would not fit on another GPU of "
            "the same model"
        )
    elif loss:
        summary += f", or {loss.fits} if {loss.node} fails"
    unjudged = (
        f" {plural(advice.unjudged_slices, 'free slice')} cannot be evaluated."
        if advice.unjudged_slices
        else ""
    )
    return f"{summary}.{unjudged}"


def _sessions_fit(count: int) -> str:
    return f"{count} more {'session fits' if count == 1 else 'sessions fit'}"


def _format_loss(loss: NodeLoss | None) -> str:
    if loss is None:
        return DASH
    return f"{loss.stranded} stranded" if loss.stranded else str(loss.fits)


def _format_guideline(capacity: ModelCapacity) -> str:
    return "–".join(map(str, dict.fromkeys(capacity.replicas.guideline or ()))) or DASH


def replica_remarks(advice: CapacityAdvice) -> Iterator[str]:
    """Yield one sentence per GPU model with its advised replicas, for the comments of `-o yaml`."""
    for capacity in advice.models:
        if capacity.replicas.advised:
            yield (
                f"Advised replicas for the {capacity.model}: {capacity.replicas.advised}, limited by "
                f"{capacity.replicas.limit} ({capacity.session.basis})."
            )


def _format_change(change: int) -> str:
    return "keep" if not change else f"add {change}" if change > 0 else f"retire {-change}"


def _show_gpu_counts(capacities: Sequence[ModelCapacity]) -> Iterator[Block]:
    counts = [(capacity.model, count) for capacity in capacities for count in capacity.gpu_counts]
    if not counts:
        return
    yield from heading("GPUs to add or retire, for the busiest time")
    yield Table(
        (
            "MODEL",
            "POOL",
            "GPUS",
            "PEAK SLICES",
            "PENDING",
            "IDLE SLICE-h",
            "ADVISED",
            "IF IDLE PODS STOP",
            "BASED ON",
        ),
        [
            (
                model,
                count.pool or DASH,
                str(count.gpus),
                str(count.peak_slices),
                format_duration(count.pending_seconds),
                f"{count.idle_slice_seconds / 3600:.1f}" if count.seen_seconds else DASH,
                _format_change(count.change),
                _format_change(count.change_without_idle),
                format_duration(count.seen_seconds) if count.seen_seconds else "one reading",
            )
            for model, count in counts
        ],
    )
    if waited := [model for model, count in counts if count.pending_seconds and not count.change]:
        models = name_list(dict.fromkeys(waited), 10)
        yield Paragraph(f"For {models}, today's slices would have held the pods that waited.")
    if any(
        min(count.change, count.change_without_idle) < 0 and count.seen_seconds < DAY for _, count in counts
    ):
        yield Paragraph(
            "Under a day of history may miss the busiest time. Check again before you retire a GPU.",
            Severity.WARNING,
        )


def show_advice(advice: CapacityAdvice) -> Iterator[Block]:
    capacities = advice.models
    yield from demo_mark(advice.demo)
    yield Paragraph(headline(advice), "heading")
    if capacities:
        yield Paragraph()
        yield Table(
            ("MODEL", "NODES", "FREE", "FIT", "LIMIT", "IF LARGEST NODE FAILS"),
            [
                (
                    capacity.model,
                    str(len(capacity.nodes)),
                    format_count(capacity.free_slices),
                    format_count(capacity.fits),
                    capacity.limit,
                    _format_loss(capacity.without_largest),
                )
                for capacity in capacities
            ],
        )
        yield from heading("Session size (p95)")
        yield Table(
            ("MODEL", "VRAM", "ENC", "BASED ON"),
            [
                (
                    capacity.model,
                    format_bytes(capacity.session.memory_bytes),
                    percent(capacity.session.encoder_ratio),
                    capacity.session.basis,
                )
                for capacity in capacities
            ],
        )
        yield from heading("Replicas per GPU")
        yield Table(
            ("MODEL", "NOW", "GUIDELINE", "ADVISED", "LIMIT"),
            [
                (
                    capacity.model,
                    ",".join(map(str, capacity.replicas.now)) or DASH,
                    _format_guideline(capacity),
                    format_count(capacity.replicas.advised),
                    capacity.replicas.limit,
                )
                for capacity in capacities
            ],
        )
        yield from _show_gpu_counts(capacities)
    yield Paragraph()
    if outliers := [pod for capacity in capacities for pod in capacity.session.outliers]:
        yield Paragraph(
            "Left out of the session size, for leaking, being over a VRAM budget or being over twice as "
            f"large as all others: {name_list(outliers, 10)}."
        )
    if has_little_data := [
        capacity.model
        for capacity in capacities
        if capacity.session.pods and capacity.session.has_little_data
    ]:
        models = (
            "every model"
            if len(capacities) > 1 and len(has_little_data) == len(capacities)
            else name_list(has_little_data, 10)
        )
        yield Paragraph(f"There is little data for {models}: under 5 pods, or under a day.", Severity.WARNING)
    yield from map(Paragraph, advice.notes)
    if advice.rollouts and not any(rollout.steps for rollout in advice.rollouts):
        yield Paragraph("The nodes already have the advised replicas.")
    elif advice.rollouts:
        yield Paragraph(
            "Add -o pools to this command for a file that apply takes, or -o yaml for manual steps."
        )
    elif any(capacity.replicas.advised is None for capacity in capacities):
        yield Paragraph("Add --replicas N to this command for a ConfigMap with your own replica count.")
