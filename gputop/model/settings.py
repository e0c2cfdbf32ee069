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
    min: Ratio = 0.8
    window: Duration = 3600


class SessionsTarget(Record, frozen=True, kw_only=True):
    min: int = 4
    max: int = 8


class OomTarget(Record, frozen=True, kw_only=True):
    max: int = 0
    window: Duration = 86400


class SchedulingTarget(Record, frozen=True, kw_only=True):
    max: Duration = 5
    window: Duration = 3600


class UtilizationOverride(Record, frozen=True, kw_only=True):
    min: Ratio | None = None


class SessionsOverride(Record, frozen=True, kw_only=True):
    min: int | None = None
    max: int | None = None


class ModelTargets(Record, frozen=True, kw_only=True):
    utilization: UtilizationOverride = UtilizationOverride()
    sessions: SessionsOverride = SessionsOverride()


class Targets(Record, frozen=True, kw_only=True):
    utilization: UtilizationTarget = UtilizationTarget()
    sessions: SessionsTarget = SessionsTarget()
    oom: OomTarget = OomTarget()
    scheduling: SchedulingTarget = SchedulingTarget()
    models: dict[str, ModelTargets] = {}

    def _override(self, model: str) -> ModelTargets:
        """The longest matching name wins, so `RTX 4090` beats `RTX`."""
        names = [name for name in self.models if model_matches(name, model)]
        return self.models[max(names, key=len)] if names else ModelTargets()

    def min_utilization(self, model: str) -> float:
        least = self._override(model).utilization.min
        return self.utilization.min if least is None else least

    def session_range(self, model: str) -> tuple[int, int]:
        override = self._override(model).sessions
        most = self.sessions.max if override.max is None else override.max
        return min(self.sessions.min, most) if override.min is None else override.min, most


class Thresholds(Record, frozen=True, kw_only=True):
    memory_full: Ratio = 0.95
    saturated: Ratio = 0.95
    encoder_saturated: Ratio = 0.9
    encoder_latency: Duration = 0.05
    temperature: float = 85
    encoder_sessions: int | None = None
    """The machine's NVENC cap. Unset, it follows from brand and driver; 0 means that there is none."""
    idle_below: Ratio = 0.01
    idle_after: Duration = 600


class VramBudgets(Record, frozen=True, kw_only=True):
    default: Size | None = None
    namespaces: dict[str, Size] = {}
    max: Size | None = None
    """Caps what a pod may grant itself."""


class PodSettings(Record, frozen=True, kw_only=True):
    labels: tuple[str, ...] = ()
    allow_without_slice: tuple[str, ...] = ()
    utilization_window: Duration = 30

    def allows(self, namespace: str, name: str) -> bool:
        """Whether the pod may use a card without a slice. A pattern is `namespace[/pod]`, with `*`."""
        return any(
            fnmatchcase(f"{namespace}/{name}", pattern if "/" in pattern else pattern + "/*")
            for pattern in self.allow_without_slice
        )


class ExporterSettings(Record, frozen=True, kw_only=True):
    listen: str = ":9450"
    role: Literal["node", "cluster"] = "node"
    node_name: str = ""
    dcgm: str = ""
    pod_resources: str = ""
    proc_root: str = "/proc"
    nvml_deadline: Duration = 10


class PrometheusSettings(Record, frozen=True, kw_only=True):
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
    exporter: tuple[str, ...] = ()
    dcgm: tuple[str, ...] = ()
    local: bool = False
    prometheus: PrometheusSettings = PrometheusSettings()


class ContextSettings(Record, frozen=True, kw_only=True):
    feed: FeedSettings | None = None
    readonly: bool = False


class Settings(Record, frozen=True, kw_only=True):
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

    @property
    def expiry_seconds(self) -> float:
        """How long a reading stands in for a missing one."""
        return max(3 * self.interval, 3.0)
