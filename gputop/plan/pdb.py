"""A prediction of whether PodDisruptionBudgets (PDBs) will block an eviction."""

from collections import Counter

from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies, PodDisruptionBudget


def _is_exempt(pod: Pod, pdb: PodDisruptionBudget) -> bool:
    """Whether the pod can be evicted without using one of the PDB's allowed disruptions.

    That holds for a pod that is not Ready, unless the application is already short of healthy pods.
    """
    status = pdb.status
    return not pod.ready and (
        pdb.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        or status.current_healthy >= status.desired_healthy > 0
    )


class PdbTracker:
    """A count of the disruptions that a batch of evictions uses from each PDB."""

    def __init__(self, related: PodDependencies) -> None:
        self._related = related
        self._spent: Counter[str] = Counter()

    def spend(self, pod: Pod) -> str:
        """Count the pod's eviction against its PDB. Return why it will be refused, or an empty string."""
        pdbs = self._related.pdbs_of(pod)
        if not pdbs or pod.finished or pod.terminating or pod.status.phase == "Pending":
            return ""
        if len(pdbs) > 1:
            names = ", ".join(pdb.name for pdb in pdbs)
            return f"blocked by several PDBs ({names}), which the eviction API refuses"
        pdb = pdbs[0]
        if _is_exempt(pod, pdb):
            return ""
        allowed = pdb.status.disruptions_allowed
        self._spent[pdb.key] += 1
        if allowed <= 0:
            return f"blocked by PDB {pdb.name}, which allows no disruption now"
        if self._spent[pdb.key] > allowed:
            return f"blocked by PDB {pdb.name} until an earlier pod's replacement is Ready"
        return ""
