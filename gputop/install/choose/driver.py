"""Choose how the node exporter's container gets the driver: a RuntimeClass, CDI, a DRA claim or a mount."""

from gputop.advice.doctor.driver_access import nri_namespaces
from gputop.advice.doctor.install_command import move_command
from gputop.deviceplugin.discover import install_of
from gputop.deviceplugin.install import is_plugin_pod
from gputop.feeds.discovery import exporter_port
from gputop.install.choose.choice import Choice, Situation
from gputop.install.choose.platform import uses_googles_driver
from gputop.install.facts import ClusterFacts
from gputop.install.values import Values, merged, section
from gputop.model.gpu_marks import ships_device_plugin

_TOPIC = "Driver access"
_METHOD_KEYS = ("runtimeClassName", "cdi", "dra", "driverRoot")
_DRA_LABELS = {"resource.kubernetes.io/admin-access": "true"}
_UNPRIVILEGED_VARIABLE = "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"


def choose_driver_access(situation: Situation) -> Choice:
    facts, own = situation.facts, section(situation.own, "node")
    nri = nri_namespaces(facts.specs, [pod for pod in facts.pods if not exporter_port(pod)])
    # The methods exclude each other, so no other is chosen for a user who names one.
    if named := [key for key in _METHOD_KEYS if own.get(key) not in (None, False, "auto")]:
        reason = f"You set {', '.join(f'node.{key}' for key in named)}."
        choice = Choice(_TOPIC, "as in your values", reason, _node(runtimeClassName="auto"))
        if own.get("cdi") and (problem := _unserved_by_nri(situation, nri)):
            return choice._replace(warnings=(problem,))
        if own.get("dra"):
            return choice._replace(namespace_labels=_DRA_LABELS)
        return choice if own.get("cdi") else _privileged_if_needed(choice, facts)
    if own.get("cdi") is not False and nri is not None:
        reason = "The GPU Operator's NRI plugin is on, so there is no RuntimeClass."
        values = _node(cdi=True, runtimeClassName="")
        return Choice(_TOPIC, "CDI", reason, values, refusal=_unserved_by_nri(situation, nri))
    if own.get("dra") is not False and facts.has_gpu_cluster and not facts.specs.policy:
        reason = "The GPU Operator has a GPUCluster, and in that mode runs no container toolkit."
        values = _node(dra=True, runtimeClassName="")
        return Choice(_TOPIC, "a DRA claim with admin access", reason, values, _DRA_LABELS)
    if uses_googles_driver(facts):
        return Choice(_TOPIC, "Google's driver directory", "GKE has no NVIDIA container runtime.")
    return _privileged_if_needed(_by_runtime(facts), facts)


def _node(**values: object) -> Values:
    return {"node": values}


def _unserved_by_nri(situation: Situation, served: list[str] | None) -> str:
    """Say what to do if the NRI plugin is known not to serve the release's namespace."""
    facts, namespace = situation.facts, situation.namespace
    if not served or namespace in served:
        return ""
    remedy = (
        f"To move the release there, run `{move_command(served[0])}`"
        if facts.existing
        else f"Add -n {served[0]}"
    )
    only = " and ".join(served)
    return f"The NRI plugin gives the driver only to pods in {only}, and not in {namespace}. {remedy}."


def _by_runtime(facts: ClusterFacts) -> Choice:
    def runtime_class(name: str, reason: str) -> Choice:
        answer = f"RuntimeClass {name}" if name else "the nodes' default runtime"
        return Choice(_TOPIC, answer, reason, _node(runtimeClassName=name))

    plugins = [
        *(
            (each.key, each.spec.template.spec.runtime_class_name)
            for each in facts.specs.daemonsets
            if install_of(each)
        ),
        *((pod.key, pod.spec.runtime_class_name) for pod in facts.pods if is_plugin_pod(pod)),
    ]
    names = {each.name for each in facts.runtime_classes.items}
    is_unknown = bool(facts.runtime_classes.missing)
    for key, name in plugins:
        if name and (is_unknown or name in names):
            return runtime_class(name, f"The device plugin {key} uses it.")
    if "nvidia" in names:
        return runtime_class("nvidia", "The cluster has it.")
    if is_unknown:
        reason = "The RuntimeClasses cannot be listed, so the chart decides."
        return Choice(_TOPIC, "RuntimeClass nvidia, if there is one", reason)
    if plugins:
        return runtime_class(
            "", f"There is no RuntimeClass nvidia, and the device plugin {plugins[0][0]} needs none."
        )
    return runtime_class("", "There is no RuntimeClass nvidia, so NVIDIA's runtime must be the default.")


def _privileged_if_needed(choice: Choice, facts: ClusterFacts) -> Choice:
    """Some runtimes ignore NVIDIA_VISIBLE_DEVICES in a container that is not privileged."""
    if facts.specs.toolkit_variable(_UNPRIVILEGED_VARIABLE).lower() == "false":
        who = "The container toolkit, as it is set up,"
    elif node := next(filter(ships_device_plugin, facts.gpu_nodes), None):
        who = f"The operating system of {node.name}"
    else:
        return choice
    return choice._replace(
        answer=f"{choice.answer}, in a privileged container",
        reason=f"{choice.reason} {who} lets only a privileged container see every GPU.",
        values=merged(choice.values, _node(privileged=True)),
    )
