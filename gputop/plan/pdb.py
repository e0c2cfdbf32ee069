"""What the eviction API will say to a pod, by its disruption budgets."""

from collections import Counter

from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies, PodDisruptionBudget


def _is_spared(pod: Pod, budget: PodDisruptionBudget) -> bool:
    """A pod that is not Ready costs the budget nothing, unless the application is short already."""
    status = budget.status
    return not pod.ready and (
        budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        or status.current_healthy >= status.desired_healthy > 0
    )


class PdbTracker:
    """Spends the budgets, as evictions that are sent together do."""

    def __init__(self, related: PodDependencies) -> None:
        self._related = related
        self._spent: Counter[str] = Counter()

    def spend(self, pod: Pod) -> str:
        """Return why the eviction will be refused, or nothing."""
        budgets = self._related.budgets_of(pod)
        if not budgets or pod.finished or pod.terminating or pod.status.phase == "Pending":
            return ""
        if len(budgets) > 1:
            names = ", ".join(budget.name for budget in budgets)
            return f"held by several disruption budgets ({names}), which the eviction API refuses"
        budget = budgets[0]
        if _is_spared(pod, budget):
            return ""
        allowed = budget.status.disruptions_allowed
        self._spent[budget.key] += 1
        if allowed <= 0:
            return f"held by disruption budget {budget.name}, which allows no disruption now"
        if self._spent[budget.key] > allowed:
            return f"held by disruption budget {budget.name} until an earlier pod's replacement is Ready"
        return ""
