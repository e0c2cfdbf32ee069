"""Whether a release is gputop's to install or upgrade, or belongs to another chart or tool."""

from collections.abc import Collection, Iterator
from shlex import quote

from gputop.install.facts import ClusterFacts
from gputop.install.helm import Release
from gputop.model.chart import release_selector

_KINDS = "daemonset,deployment,configmap,serviceaccount,role,rolebinding,clusterrole,clusterrolebinding"
_SET_THERE = "set the values there: -o yaml prints them"


def release_refusals(release: str, namespace: str, previous: Release | None) -> Iterator[str]:
    """Yield the reason not to run Helm on this release, with what to do instead."""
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


def other_install_refusals(facts: ClusterFacts, ours: Collection[tuple[str, str]]) -> Iterator[str]:
    """Yield a reason for each install in the way. `ours` has each release to change, and its namespace."""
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
        elif (each.release, each.namespace) not in ours:
            is_elsewhere = all(namespace != each.namespace for _, namespace in ours)
            remedy = (
                f"add -n {each.namespace}. To move it, add --move" if is_elsewhere else "leave out --release"
            )
            yield (
                f"{where} as release {each.release}, and a second would count everything twice. "
                f"To upgrade that one, {remedy}."
            )
