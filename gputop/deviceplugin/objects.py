"""The ClusterPolicy, DaemonSets and ConfigMaps of a device plugin, with only the fields that gputop reads."""

from functools import cached_property

from msgspec import field

from gputop.model.base import Wire
from gputop.model.k8s.objects import KubeObject, Node, ObjectMeta
from gputop.model.k8s.pod_spec import HostPath, Named
from gputop.model.k8s.scheduling import Affinity, NodeSelector, NodeTerm, Toleration
from gputop.model.k8s.selector import Requirement


class _ConfigRef(Wire, frozen=True):
    """A ClusterPolicy's `spec.devicePlugin.config`: the ConfigMap and the default profile."""

    name: str = ""
    default: str = ""


class Variable(Named, frozen=True):
    """An entry of a container's `env`."""

    value: str = ""
    value_from: Wire | None = None


def variables_of(env: tuple[Variable, ...]) -> dict[str, str | None]:
    """Return the variables by name, with None for a value that comes from elsewhere."""
    return {variable.name: variable.value if variable.value_from is None else None for variable in env}


class _PluginSpec(Wire, frozen=True):
    """A ClusterPolicy's `spec.devicePlugin`."""

    enabled: bool = True
    config: _ConfigRef = _ConfigRef()
    version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()


class _MigSpec(Wire, frozen=True):
    """A ClusterPolicy's `spec.mig`."""

    strategy: str = ""


class _Cdi(Wire, frozen=True):
    """A ClusterPolicy's `spec.cdi`."""

    nri_plugin_enabled: bool = False


class _Component(Wire, frozen=True):
    """A ClusterPolicy's `spec.dcgmExporter` or `spec.toolkit`."""

    env: tuple[Variable, ...] | None = None


class _PolicySpec(Wire, frozen=True):
    """A ClusterPolicy's `spec`."""

    device_plugin: _PluginSpec = _PluginSpec()
    mig: _MigSpec = _MigSpec()
    cdi: _Cdi = _Cdi()
    dcgm_exporter: _Component = _Component()
    toolkit: _Component = _Component()


class _PolicyStatus(Wire, frozen=True):
    """A ClusterPolicy's `status`."""

    state: str = ""
    namespace: str = ""


class ClusterPolicy(KubeObject, frozen=True):
    """The GPU Operator's ClusterPolicy resource."""

    spec: _PolicySpec = _PolicySpec()
    status: _PolicyStatus = _PolicyStatus()


class _VolumeMount(Wire, frozen=True):
    """An entry of a container's `volumeMounts`."""

    name: str = ""
    mount_path: str = ""
    sub_path: str = ""


class Container(Wire, frozen=True):
    """A container in a DaemonSet's pod template."""

    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    env_from: tuple[Wire, ...] = ()
    volume_mounts: tuple[_VolumeMount, ...] = ()

    def variable(self, name: str) -> str:
        """Return the value of an environment variable, or an empty string if it is not set."""
        return next((var.value for var in self.env if var.name == name), "")


class _KeyPath(Wire, frozen=True):
    """The mapping of one ConfigMap key to a file in a volume."""

    key: str = ""
    path: str = ""


class _ConfigMapSource(Named, frozen=True):
    """A volume's `configMap`."""

    items: tuple[_KeyPath, ...] = ()


class _Volume(Named, frozen=True):
    """A pod's volume. Only ConfigMap and hostPath sources are decoded."""

    config_map: _ConfigMapSource | None = None
    host_path: HostPath | None = None


class PodSpec(Wire, frozen=True):
    """The pod spec in a DaemonSet's template."""

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    runtime_class_name: str = ""


class _PodTemplate(Wire, frozen=True):
    """A DaemonSet's `spec.template`."""

    spec: PodSpec = PodSpec()
    metadata: ObjectMeta = field(default_factory=ObjectMeta)


class _PodSelector(Wire, frozen=True):
    """A DaemonSet's `spec.selector`."""

    match_labels: dict[str, str] = {}


class _UpdateStrategy(Wire, frozen=True):
    """A DaemonSet's `spec.updateStrategy`."""

    type: str = ""


class _DaemonSetSpec(Wire, frozen=True):
    """A DaemonSet's `spec`."""

    template: _PodTemplate = _PodTemplate()
    selector: _PodSelector = _PodSelector()
    update_strategy: _UpdateStrategy = _UpdateStrategy()


class _DaemonSetStatus(Wire, frozen=True):
    """A DaemonSet's `status`."""

    desired_number_scheduled: int = 0


class DaemonSet(KubeObject, frozen=True):
    """A DaemonSet, with the fields that show how a device plugin is configured."""

    spec: _DaemonSetSpec = _DaemonSetSpec()
    status: _DaemonSetStatus = _DaemonSetStatus()

    @property
    def containers(self) -> tuple[Container, ...]:
        return self.spec.template.spec.containers

    @cached_property
    def node_terms(self) -> list[NodeTerm]:
        """Its nodeSelector and required node affinity as terms, of which a node must match one.

        Empty if it selects every node.
        """
        pod = self.spec.template.spec
        labels = tuple(Requirement(key, "In", (value,)) for key, value in (pod.node_selector or {}).items())
        affinity = pod.affinity.node_affinity if pod.affinity else None
        terms = (affinity.required or NodeSelector()).node_selector_terms if affinity else ()
        if not terms:
            return [NodeTerm(labels)] if labels else []
        return [NodeTerm(labels + term.match_expressions, term.match_fields) for term in terms]

    def selects(self, node: Node) -> bool:
        terms = self.node_terms
        return not terms or any(term.matches(node.name, node.metadata.labels) for term in terms)


class ConfigMap(KubeObject, frozen=True):
    """A ConfigMap with its data."""

    data: dict[str, str] = {}
