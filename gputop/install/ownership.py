"""Whether a release is gputop's to install or upgrade, or belongs to another chart or tool."""

from collections.abc import Iterator
from shlex import quote

from gputop.advice.doctor.install_command import move_commands, release_selector
from gputop.install.facts import ClusterFacts, ExistingInstall
from gputop.install.helm import Release

_KINDS = "daemonset,deployment,configmap,serviceaccount,role,rolebinding,clusterrole,clusterrolebinding"
_SET_THERE = "set the values there: -o yaml prints them"


def ownership_refusals(
    facts: ClusterFacts, release: str, namespace: str, previous: Release | None
) -> Iterator[str]:
    """Yield each reason not to run Helm on this release, with what to do instead."""
    if previous and not previous.is_gputop:
        yield (
            f"Helm release {release} in {namespace} is of the chart {previous.chart}, which an upgrade would "
            f"replace. If gputop is one of its dependencies, {_SET_THERE}. Otherwise choose another name "
            "with --release."
        )
    elif previous and previous.status.startswith(("pending", "uninstalling")):
        undo = "uninstall" if previous.revision == 1 or previous.status == "uninstalling" else "rollback"
        yield (
            f"Helm release {release} is {previous.status}: another Helm is running, or one was interrupted. "
            f"If none is running, run `helm {undo} {quote(release)} -n {namespace}` first."
        )
    for each in facts.existing:
        where = f"gputop is already installed in namespace {each.namespace}"
        if each.gitops_owner:
            yield f"{where} by {each.gitops_owner}, which would undo a change. Instead, {_SET_THERE}."
        elif not each.by_helm:
            kinds = _KINDS if facts.prometheuses.absent else f"{_KINDS},podmonitor,prometheusrule"
            yield (
                f"{where}, but not by Helm. If a GitOps tool applies it, {_SET_THERE}. Otherwise save any "
                "settings of yours from its ConfigMap, and remove it with "
                f"`kubectl delete {kinds} --all-namespaces -l {quote(release_selector(each.release))}`."
            )
        elif not previous and (each.release, each.namespace) != (release, namespace):
            second = f"{where} as release {each.release}, and a second would count everything twice."
            yield f"{second} {_use_instead(each, namespace, facts)}"


def _use_instead(existing: ExistingInstall, namespace: str, facts: ClusterFacts) -> str:
    if existing.namespace == namespace:
        return "To upgrade that one, leave out --release."
    move = move_commands(existing.release, existing.namespace, namespace, facts.specs)
    return f"To upgrade that one, add -n {existing.namespace}. To move it, run `{move}`."
