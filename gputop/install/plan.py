"""The plan of an install or an upgrade: every choice, the resulting values, and why it may not go ahead."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gputop import __version__
from gputop.install.choose.choice import Choice, Situation
from gputop.install.choose.driver import choose_driver_access
from gputop.install.choose.monitoring import choose_dcgm, choose_prometheus
from gputop.install.choose.nodes import choose_cluster_exporter_node, choose_gpu_nodes
from gputop.install.choose.platform import choose_extras, choose_platform
from gputop.install.facts import ClusterFacts
from gputop.install.helm import Release
from gputop.install.values import CHOSEN_KEY, Values, chart_defaults, merged, section, without

POD_SECURITY = "pod-security.kubernetes.io/enforce"


@dataclass(frozen=True)
class InstallPlan:
    """What `gputop install` would do."""

    release: str
    namespace: str
    previous: Release | None
    own: Values
    choices: Sequence[Choice]
    """Each has only the values that take effect."""
    creates_namespace: bool
    required_labels: Mapping[str, str]
    """All that the namespace needs."""
    missing_labels: Mapping[str, str]
    warnings: Sequence[str]
    refusals: Sequence[str]
    moves_from: str = ""
    """The namespace of a release that is uninstalled first."""

    @property
    def values(self) -> Values:
        return merged(*(choice.values for choice in self.choices), self.own)

    @property
    def release_values(self) -> Values:
        """The values, with the record by which the next upgrade tells the choices from the user's values."""
        return self.values | {CHOSEN_KEY: merged(*(choice.values for choice in self.choices))}

    @property
    def image(self) -> str:
        image = section(self.own, "image")
        digest = f"@{image['digest']}" if image.get("digest") else ""
        return f"{image.get('repository')}:{image.get('tag') or __version__}{digest}"


def plan_install(
    facts: ClusterFacts, release: str, namespace: str, own: Values, previous: Release | None
) -> InstallPlan:
    """Choose the values for this cluster. `own` are the user's, which override every choice."""
    situation = Situation(facts, namespace, own, merged(chart_defaults(), own))
    platform, driver = choose_platform(situation), choose_driver_access(situation)
    extras = [*choose_extras(situation), *choose_cluster_exporter_node(situation)]
    nodes, prometheus, dcgm = (
        choose_gpu_nodes(situation),
        choose_prometheus(situation),
        choose_dcgm(situation),
    )
    # What was seen of the nodes overrides a preset, and a preset overrides what suits any Prometheus.
    seen = merged(driver.values, *(choice.values for choice in extras))
    platform = platform._replace(values=without(platform.values, seen))
    prometheus = prometheus._replace(values=without(prometheus.values, platform.values))
    choices = [
        choice._replace(values=without(choice.values, own))
        for choice in (platform, driver, nodes, *extras, prometheus, dcgm)
    ]
    required = {POD_SECURITY: "privileged"} | {
        key: value for choice in choices for key, value in choice.namespace_labels.items()
    }
    present = situation.namespace_labels
    unread = (f"{why} The choices may be wrong without that list." for why in facts.unread)
    return InstallPlan(
        release=release,
        namespace=namespace,
        previous=previous,
        own=own,
        choices=choices,
        creates_namespace=namespace not in facts.namespaces,
        required_labels=required,
        missing_labels={key: value for key, value in required.items() if key not in present},
        warnings=[*unread, *(warning for choice in choices for warning in choice.warnings)],
        refusals=[
            *(choice.refusal for choice in choices if choice.refusal),
            *_label_conflicts(namespace, required, present),
        ],
    )


def _label_conflicts(
    namespace: str, required: Mapping[str, str], present: Mapping[str, str]
) -> Iterator[str]:
    """A label that is there was somebody's decision, so gputop does not overwrite it."""
    for key, value in required.items():
        if present.get(key, value) != value:
            why = ", since the node exporter uses hostPID and a hostPath" if key == POD_SECURITY else ""
            yield (
                f"Namespace {namespace} has the label {key}={present[key]}, and needs {value}{why}. Choose "
                f"another with -n, or run `kubectl label namespace {namespace} {key}={value} --overwrite`."
            )
