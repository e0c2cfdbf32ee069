"""The utilisation and sessions targets: for one card, and over the fleet."""

from collections.abc import Sequence

from gputop.model.fleet import NodeView
from gputop.model.settings import Targets
from gputop.model.snapshot import Gpu, Offender, TargetState, Verdict
from gputop.model.text import plural
from gputop.model.trackers import MAX_OFFENDERS
from gputop.model.units import percent, span
from gputop.model.windows import known_mean


def _above(value: float | None, least: float | None) -> TargetState:
    if value is None or least is None:
        return "unknown"
    return "met" if round(value, 6) > round(least, 6) or value >= 1 else "missed"


def judged_ratio(gpu: Gpu) -> float | None:
    """MIG has no utilisation. Graphics engine activity, weighted by instance size, stands in."""
    return gpu.engine_activity_ratio if gpu.mig_enabled else gpu.utilization_ratio


def judge_card(gpu: Gpu, mean: float | None, covered_seconds: float, targets: Targets) -> tuple[Verdict, ...]:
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
    cards = [
        (view.name, gpu, verdict)
        for view in nodes
        for gpu in view.gpus
        if (verdict := gpu.target("utilization")) and verdict.value is not None
    ]
    if not cards:
        return Verdict(
            name="utilization",
            min=targets.utilization.min,
            window_seconds=targets.utilization.window,
            detail="no card reports its utilisation",
        )
    value = known_mean(verdict.value for _, _, verdict in cards)
    least = known_mean(verdict.min for _, _, verdict in cards)
    covered = known_mean(verdict.covered_seconds for _, _, verdict in cards) or 0
    encoder = known_mean(gpu.encoder_mean_ratio for _, gpu, _ in cards)
    # Rounded to its goal, a figure would seem to contradict its verdict.
    shown = f"{value:.1%}" if value != least and percent(value) == percent(least) else percent(value)
    migs = sum(gpu.mig_enabled for _, gpu, _ in cards)
    unjudged = sum(len(view.gpus) for view in nodes) - len(cards)
    below = sorted((card for card in cards if card[2].state == "missed"), key=lambda card: card[2].value or 0)
    return Verdict(
        name="utilization",
        state=_above(value, least),
        value=round(value or 0, 6),
        min=None if least is None else round(least, 6),
        window_seconds=cards[0][2].window_seconds,
        covered_seconds=round(covered, 3),
        summary=shown if encoder is None else f"{shown} (enc {percent(encoder)})",
        detail=f"mean of {plural(len(cards), 'card')}, held or not, "
        + (f"over {span(covered)}" if covered >= 1 else "from one reading")
        + (f"; {migs} MIG by engine activity" if migs else "")
        + (f"; {unjudged} with no figure left out" if unjudged else ""),
        offenders=tuple(
            Offender(
                subject=f"{node} GPU {gpu.index}",
                detail=f"{percent(verdict.value)} {'engine activity' if gpu.mig_enabled else 'busy'}, "
                f"encoder {percent(gpu.encoder_mean_ratio)}",
                node=node,
            )
            for node, gpu, verdict in below[:MAX_OFFENDERS]
        ),
    )


def _sessions_on(view: NodeView, targets: Targets) -> list[tuple[str, Verdict]]:
    """A verdict for each shared card. Without readings, a node with one card still has a count."""
    if view.gpus:
        judged = ((gpu, gpu.target("sessions")) for gpu in view.gpus)
        return [(f"{view.name} GPU {gpu.index}", verdict) for gpu, verdict in judged if verdict]
    inventory = view.inventory
    if inventory.sharing not in ("time-slicing", "mps", "mig-time-slicing", "hami"):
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
    return [(view.name, verdict)] * cards


def judge_sessions(nodes: Sequence[NodeView], targets: Targets) -> Verdict:
    """Missed when any shared card has more than its maximum. The value is the fullest card's count."""
    cards = [(view.name, *card) for view in nodes for card in _sessions_on(view, targets)]
    verdicts = [verdict for _, _, verdict in cards]
    over = [card for card in cards if card[2].state == "missed"]
    met = [verdict for verdict in verdicts if verdict.state == "met"]
    spare = sum(verdict.value is not None and verdict.value < (verdict.min or 0) for verdict in met)
    unknown = len(cards) - len(over) - len(met)
    ranges = [(verdict.min, verdict.max) for verdict in verdicts]
    fewest, most = max(set(ranges), key=ranges.count, default=(targets.sessions.min, targets.sessions.max))
    parts = {"not over": len(met), "of them with room to spare": spare, "over": len(over), "unknown": unknown}
    return Verdict(
        name="sessions",
        state="missed" if over else "met" if met else "unknown",
        value=max((verdict.value for verdict in verdicts if verdict.value is not None), default=None),
        min=fewest,
        max=most,
        summary=f"{len(met)}/{len(cards)} cards" if met or over else "",
        detail=f"{plural(len(cards), 'shared card')}: "
        + ", ".join(f"{count} {what}" for what, count in parts.items() if count)
        if cards
        else "no card is known to be shared",
        offenders=tuple(
            Offender(
                subject=subject,
                detail=f"{'too many' if verdict.value is None else f'{verdict.value:g}'} sessions, "
                f"at most {verdict.max:g} wanted",
                node=node,
            )
            for node, subject, verdict in over[:MAX_OFFENDERS]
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
            window = span(verdict.window_seconds).replace(" ", "")
            return f"{'≤' if verdict.max else ''}{verdict.max or 0:g}/{window}"
    return f"≤{verdict.max or 0:g}s"
