"""The utilisation and sessions targets: for one card, and over the fleet."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from operator import itemgetter
from statistics import fmean

from gputop.model.fleet import NodeView
from gputop.model.settings import Targets
from gputop.model.snapshot import Gpu, Offender, TargetState, Verdict
from gputop.slo.pod_targets import MAX_OFFENDERS
from gputop.util.text import plural
from gputop.util.units import format_duration, percent
from gputop.util.windows import known_mean


def _above(value: float | None, least: float | None) -> TargetState:
    if value is None or least is None:
        return "unknown"
    return "met" if round(value, 6) > round(least, 6) or value >= 1 else "missed"


def judged_ratio(gpu: Gpu) -> float | None:
    """MIG has no utilisation. Graphics engine activity, weighted by instance size, stands in."""
    return gpu.engine_activity_ratio if gpu.mig_enabled else gpu.utilization_ratio


def judge_gpu(gpu: Gpu, mean: float | None, covered_seconds: float, targets: Targets) -> tuple[Verdict, ...]:
    """The sessions target applies to shared cards alone."""
    least = targets.min_utilization(gpu.model)
    utilization = Verdict(
        name="utilization",
        state=_above(mean, least),
        value=mean,
        min=least,
        window_seconds=targets.utilization.window,
        covered_seconds=covered_seconds,
        detail=MIG_MEASURE if gpu.mig_enabled else "",
    )
    if not gpu.shared:
        return (utilization,)
    fewest, most = targets.session_range(gpu.model)
    state: TargetState = "unknown" if gpu.sessions is None else "missed" if gpu.sessions > most else "met"
    return utilization, Verdict(name="sessions", state=state, value=gpu.sessions, min=fewest, max=most)


def judge_utilization(nodes: Sequence[NodeView], targets: Targets) -> Verdict:
    """The mean over cards, each counted once, against the mean of their own thresholds."""
    cards = [card for view in nodes for card in view.utilizations]
    if not cards:
        return Verdict(
            name="utilization",
            min=targets.utilization.min,
            window_seconds=targets.utilization.window,
            detail="no card reports its utilisation",
        )
    means, leasts, seconds, encoders, is_mig, *_ = zip(*cards, strict=True)
    value, least, encoder = fmean(means), known_mean(leasts), known_mean(encoders)
    covered, migs = fmean(seconds), sum(is_mig)
    # Rounded to its goal, a figure would seem to contradict its verdict.
    shown = f"{value:.1%}" if value != least and percent(value) == percent(least) else percent(value)
    unjudged = sum(len(view.gpus) for view in nodes) - len(cards)
    below = (card for card in sorted(cards, key=itemgetter(0)) if card.verdict.state == "missed")
    return Verdict(
        name="utilization",
        state=_above(value, least),
        value=round(value, 6),
        min=None if least is None else round(least, 6),
        window_seconds=cards[0].verdict.window_seconds,
        covered_seconds=round(covered, 3),
        summary=shown if encoder is None else f"{shown} (enc {percent(encoder)})",
        detail=f"mean of {plural(len(cards), 'card')}, held or not, "
        + (f"over {format_duration(covered)}" if covered >= 1 else "from one reading")
        + (f"; {migs} MIG by engine activity" if migs else "")
        + (f"; {unjudged} with no figure left out" if unjudged else ""),
        offenders=tuple(
            Offender(
                subject=f"{card.node} GPU {card.gpu.index}",
                detail=f"{percent(card.mean)} {'engine activity' if card.mig else 'busy'}, "
                f"encoder {percent(card.encoder)}",
                node=card.node,
            )
            for card in islice(below, MAX_OFFENDERS)
        ),
    )


def _sessions_on(view: NodeView, targets: Targets) -> list[tuple[Verdict, str, Gpu | None]]:
    """A verdict for each shared card. Without readings, a node with one card still has a count."""
    if view.gpus:
        return view.session_verdicts
    inventory = view.inventory
    if not inventory.sharing.traits.is_shared:
        return []
    fewest, most = targets.session_range(inventory.model)
    cards, pods = inventory.cards or 1, len(view.gpu_pods)
    verdict = Verdict(name="sessions", min=fewest, max=most)
    if view.pods_complete and inventory.cards:
        state: TargetState = "unknown"
        if pods > most * cards:
            state = "missed"
        elif min(pods, inventory.replicas or pods) <= most:
            state = "met"
        exact = cards == 1 or pods == 0
        verdict = Verdict(name="sessions", state=state, value=pods if exact else None, min=fewest, max=most)
    return [(verdict, view.name, None)] * cards


def judge_sessions(nodes: Sequence[NodeView], targets: Targets) -> Verdict:
    """Missed when any shared card has more than its maximum. The value is the fullest card's count."""
    cards = [card for view in nodes for card in _sessions_on(view, targets)]
    verdicts = Counter(map(itemgetter(0), cards))
    over = [card for card in cards if card[0].state == "missed"]
    met = spare = 0
    ranges: Counter[tuple[float | None, float | None]] = Counter()
    for verdict, count in verdicts.items():
        ranges[verdict.min, verdict.max] += count
        if verdict.state == "met":
            met += count
            spare += count * (verdict.value is not None and verdict.value < (verdict.min or 0))
    unknown = len(cards) - len(over) - met
    fewest, most = max(ranges, key=ranges.__getitem__, default=(targets.sessions.min, targets.sessions.max))
    parts = {"not over": met, "of them with room to spare": spare, "over": len(over), "unknown": unknown}
    return Verdict(
        name="sessions",
        state="missed" if over else "met" if met else "unknown",
        value=max((verdict.value for verdict in verdicts if verdict.value is not None), default=None),
        min=fewest,
        max=most,
        summary=f"{met}/{len(cards)} GPUs" if met or over else "",
        detail=f"{plural(len(cards), 'shared card')}: "
        + ", ".join(f"{count} {what}" for what, count in parts.items() if count)
        if cards
        else "no card is known to be shared",
        offenders=tuple(
            Offender(
                subject=node if gpu is None else f"{node} GPU {gpu.index}",
                detail=f"{'too many' if verdict.value is None else f'{verdict.value:g}'} sessions, "
                f"at most {verdict.max:g} wanted",
                node=node,
            )
            for verdict, node, gpu in over[:MAX_OFFENDERS]
        ),
    )


MIG_MEASURE = "graphics engine activity"
TITLES = {"utilization": "Utilisation", "sessions": "Sessions", "oom": "OOM", "scheduling": "Scheduling"}


def goal_of(verdict: Verdict) -> str:
    """The target in a few characters, such as `>80%` or `4–8`."""
    match verdict.name:
        case "utilization":
            return f">{percent(verdict.min)}"
        case "sessions":
            return f"{verdict.min or 0:g}–{verdict.max or 0:g}"
        case "oom":
            window = format_duration(verdict.window_seconds).replace(" ", "")
            return f"{'≤' if verdict.max else ''}{verdict.max or 0:g}/{window}"
    return f"≤{verdict.max or 0:g}s"
