"""Every setting, with its default. `gputop.settings` reads them from a file and the environment."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from gputop.model.base import Record
from gputop.model.hardware import model_matches
from gputop.model.xids import XidClass

Ratio = Annotated[float, "ratio"]
Duration = Annotated[float, "duration"]
Size = Annotated[int, "size"]


class UtilizationTarget(Record, frozen=True, kw_only=True):
    """`targets.utilization`: the mean GPU utilisation to exceed, and the window of that mean."""

    min: Ratio = 0.8
    window: Duration = 3600


class SessionsTarget(Record, frozen=True, kw_only=True):
    """`targets.sessions`: the range of pods per shared GPU. Only exceeding `max` misses the target."""

    min: int = 4
    max: int = 8


class OomTarget(Record, frozen=True, kw_only=True):
    """`targets.oom`: the most OOM kills of GPU pods that are acceptable within the window."""

    max: int = 0
    window: Duration = 86400


class SchedulingTarget(Record, frozen=True, kw_only=True):
    """`targets.scheduling`: the longest acceptable scheduling latency, and the window of its p95."""

    max: Duration = 5
    window: Duration = 3600


class UtilizationOverride(Record, frozen=True, kw_only=True):
    """`targets.models.MODEL.utilization`: one GPU model's minimum. None keeps the general one."""

    min: Ratio | None = None


class SessionsOverride(Record, frozen=True, kw_only=True):
    """`targets.models.MODEL.sessions`: one GPU model's range. None keeps the general bound."""

    min: int | None = None
    max: int | None = None


class ModelTargets(Record, frozen=True, kw_only=True):
    """`targets.models.MODEL`: the targets that differ for one GPU model."""

    utilization: UtilizationOverride = UtilizationOverride()
    sessions: SessionsOverride = SessionsOverride()


class Targets(Record, frozen=True, kw_only=True):
    """`targets`: the four service level objectives, with overrides by GPU model."""

    utilization: UtilizationTarget = UtilizationTarget()
    sessions: SessionsTarget = SessionsTarget()
    oom: OomTarget = OomTarget()
    scheduling: SchedulingTarget = SchedulingTarget()
    models: dict[str, ModelTargets] = {}

    def _override(self, model: str) -> ModelTargets:
        """Return the overrides for a model. The longest matching name wins, so `RTX 4090` beats `RTX`."""
        names = [name for name in self.models if model_matches(name, model)]
        return self.models[max(names, key=len)] if names else ModelTargets()

    def min_utilization(self, model: str) -> float:
        minimum = self._override(model).utilization.min
        return self.utilization.min if minimum is None else minimum

    def session_range(self, model: str) -> tuple[int, int]:
        """Return the minimum and maximum sessions per GPU for a model."""
        override = self._override(model).sessions
        maximum = self.sessions.max if override.max is None else override.max
        minimum = min(self.sessions.min, maximum) if override.min is None else override.min
        return minimum, maximum


class Thresholds(Record, frozen=True, kw_only=True):
    """`thresholds`: the levels at which a GPU counts as full, saturated or hot, and a pod as idle."""

    memory_full: Ratio = 0.95
    saturated: Ratio = 0.95
    encoder_saturated: Ratio = 0.9
    encoder_latency: Duration = 0.05
    temperature: float = 85
    encoder_sessions: int | None = None
    """The machine's NVENC session cap, or 0 for no cap. By default it depends on the brand and driver."""
    idle_below: Ratio = 0.01
    idle_after: Duration = 600


class VramBudgets(Record, frozen=True, kw_only=True):
    """`budgets`: explicit VRAM budgets per pod, for all pods and by namespace."""

    default: Size | None = None
    namespaces: dict[str, Size] = {}
    max: Size | None = None
    """The largest VRAM budget that a pod may set for itself."""


class PodSettings(Record, frozen=True, kw_only=True):
    """`pods`: the pod labels to export, the pods that need no slice, and the window of pod utilisation."""

    labels: tuple[str, ...] = ()
    allow_without_slice: tuple[str, ...] = ()
    utilization_window: Duration = 30

    def allows(self, namespace: str, name: str) -> bool:
        """Whether the pod may use a GPU without a slice. A pattern is `namespace[/pod]`, with `*`."""
        return any(
            fnmatchcase(f"{namespace}/{name}", pattern if "/" in pattern else pattern + "/*")
            for pattern in self.allow_without_slice
        )


class ExporterSettings(Record, frozen=True, kw_only=True):
    """`exporter`: the role, listen address and sources of `gputop-exporter`."""

    listen: str = ":9450"
    role: Literal["node", "cluster"] = "node"
    node_name: str = ""
    dcgm: str = ""
    pod_resources: str = ""
    proc_root: str = "/proc"
    nvml_deadline: Duration = 10
    sys_root: str = "/sys"
    restart_without_driver: bool = False


class PrometheusSettings(Record, frozen=True, kw_only=True):
    """`feed.prometheus`: how to reach Prometheus and authenticate. Its repr hides the credentials."""

    url: str = ""
    selector: str = ""
    bearer_token: str = ""
    bearer_token_file: str = ""
    use_kube_token: bool = False
    username: str = ""
    password: str = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    headers: dict[str, str] = {}
    timeout: Duration = 15
    interval: Duration = 10

    def __repr__(self) -> str:
        return "PrometheusSettings(…)"


class FeedSettings(Record, frozen=True, kw_only=True):
    """`feed`: where the TUI and the commands get GPU readings."""

    exporter: tuple[str, ...] = ()
    dcgm: tuple[str, ...] = ()
    local: bool = False
    prometheus: PrometheusSettings = PrometheusSettings()
    find_prometheus: bool = True


class ContextSettings(Record, frozen=True, kw_only=True):
    """`contexts.NAME`: the settings that apply to one kubeconfig context."""

    feed: FeedSettings | None = None
    readonly: bool = False


class PlacementSettings(Record, frozen=True, kw_only=True):
    """`guard.placement`: what a typical session needs, and the taint for a node that cannot take one."""

    enabled: bool = True
    effect: Literal["PreferNoSchedule", "NoSchedule"] = "PreferNoSchedule"
    session_vram: Size | None = None
    """By default the sessions in the node's pool are measured."""
    large_session_quantile: Ratio = 0.98
    margin: Ratio = 0.03
    clear_after: Duration = 30
    taint_expiry: Duration = 900
    packed: bool = False
    """The device plugin has the `packed` allocation policy. Needed only if its config cannot be read."""


class FaultSettings(Record, frozen=True, kw_only=True):
    """`guard.faults`: how many nodes the guard may cordon, and how long it waits before each step."""

    enabled: bool = True
    max_cordoned: Ratio = 0.1
    driver_down_after: Duration = 30
    evict_after: Duration = 10
    recovered_after: Duration = 300


class BudgetSettings(Record, frozen=True, kw_only=True):
    """`guard.budgets`: which VRAM budgets are enforced, and what happens to a repeat offender."""

    enabled: bool = True
    fair_share: bool = False
    suspend_repeat_offenders: bool = False


class PressureSettings(Record, frozen=True, kw_only=True):
    """`guard.pressure`: how long a GPU is saturated before a pod moves, and how full another may get."""

    enabled: bool = True
    after: Duration = 600
    max_pressure: Ratio = 0.8


class IdleSettings(Record, frozen=True, kw_only=True):
    """`guard.idle`: the idle time of a pod that opts in without naming one, and the notice that it gets."""

    enabled: bool = True
    after: Duration = 3600
    warning: Duration = 600


class HourlyCaps(Record, frozen=True, kw_only=True):
    """`guard.evictions_per_hour`: the most pods that the guard evicts or stops in any hour."""

    node: int = 10
    namespace: int = 20
    cluster: int = 40


class GuardSettings(Record, frozen=True, kw_only=True):
    """`guard`: the thresholds and limits of `gputop guard`. Only its --act flag lets a policy act."""

    placement: PlacementSettings = PlacementSettings()
    faults: FaultSettings = FaultSettings()
    budgets: BudgetSettings = BudgetSettings()
    pressure: PressureSettings = PressureSettings()
    idle: IdleSettings = IdleSettings()
    evictions_per_hour: HourlyCaps = HourlyCaps()
    delete_emptydir_data: bool = False
    max_reading_age: Duration = 90
    exporter_namespaces: tuple[str, ...] = ()


class Settings(Record, frozen=True, kw_only=True):
    """All the settings of `gputop` and `gputop-exporter`. docs/settings.md describes each key."""

    interval: Duration = 2
    readonly: bool = False
    theme: Literal["dark", "light"] = "dark"
    targets: Targets = Targets()
    thresholds: Thresholds = Thresholds()
    budgets: VramBudgets = VramBudgets()
    pods: PodSettings = PodSettings()
    xids: dict[int, XidClass] = {}
    exporter: ExporterSettings = ExporterSettings()
    feed: FeedSettings = FeedSettings()
    contexts: dict[str, ContextSettings] = {}
    keys: dict[str, str] = {}
    guard: GuardSettings = GuardSettings()

    @property
    def expiry_seconds(self) -> float:
        """How long the last reading stays valid when no new one arrives."""
        return max(3 * self.interval, 3.0)
