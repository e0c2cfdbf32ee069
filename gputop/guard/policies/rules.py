"""The guard's rules. Each is planned and run by itself, so that a slow move holds up no taint or cordon."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gputop.guard.policies import budgets, fault_cordons, fault_evictions, idle, notices, placement, pressure
from gputop.guard.policies.situation import Needs, Situation
from gputop.model.guard import Policy
from gputop.plan.steps import Plan


class Rule(NamedTuple):
    """One part of a policy."""

    policy: Policy
    plan: Callable[[Situation], Iterable[Plan]]
    period_seconds: float
    needs: Callable[[Situation], Needs] | None = None
    """Set for the rules that remove pods."""
    is_notice: bool = False
    """It only leaves Events, as a guard that leads does even for a policy that it only reports."""


RULES = (
    Rule("placement", placement.plan_taints, 0.05),
    Rule("faults", fault_cordons.plan_cordons, 0.25),
    Rule("faults", fault_evictions.plan_evictions, 1, fault_evictions.needs),
    Rule("budgets", notices.plan_budget_notices, 2, is_notice=True),
    Rule("budgets", budgets.plan_budgets, 1, budgets.needs),
    Rule("pressure", notices.plan_neighbour_notices, 2, is_notice=True),
    Rule("pressure", pressure.plan_moves, 2, pressure.needs),
    Rule("idle", idle.plan_reclaims, 2, idle.needs),
)
