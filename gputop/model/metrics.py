"""The definition of every metric. The exporter, the Prometheus feed, the docs and the rule tests use it."""

from typing import Literal, NamedTuple

PREFIX = "gputop_"

Kind = Literal["gauge", "counter", "histogram"]

GPU_LABELS = ("node", "gpu", "uuid")
MIG_LABELS = (*GPU_LABELS, "mig")
POD_LABELS = (*MIG_LABELS, "namespace", "pod")
"""`mig` is left out on a GPU without MIG."""
VGPU_LABELS = (*GPU_LABELS, "vgpu", "profile")
SLICE_LABELS = (*POD_LABELS, "slice", "container")

LATENCY_BUCKETS = (1, 2, 3, 4, 5, 10, 30, 60, 300, 1800)
MAX_REPLICAS_WITH_SLICE_SERIES = 64
UNSCHEDULED = "Unscheduled"


class Metric(NamedTuple):
    """The definition of one Prometheus metric: its name, type, labels, HELP text and exporter role."""

    name: str
    kind: Kind
    labels: tuple[str, ...]
    help: str
    role: Literal["node", "cluster", "both", "guard"]
    field: str = ""
    """The attribute of a GPU, MIG instance, vGPU, pod or slice that is exported unchanged, if any."""


def _kind(name: str) -> Kind:
    return "counter" if name.endswith("_total") else "gauge"


def _node(name: str, labels: tuple[str, ...], help: str, field: str = "") -> Metric:
    return Metric(PREFIX + name, _kind(name), labels, help, "node", field)


def _cluster(name: str, labels: tuple[str, ...], help: str) -> Metric:
    return Metric(PREFIX + name, _kind(name), labels, help, "cluster")


def _fields(prefix: str, labels: tuple[str, ...], **helps: str) -> list[Metric]:
    """Define a node exporter metric for each keyword, which is a snapshot attribute with its HELP text."""
    return [_node(prefix + field, labels, help, field) for field, help in helps.items()]


_GPUS = [
    _node("gpu_info", (*GPU_LABELS, "model", "sharing", "driver"), "A physical GPU. Always 1."),
    _node(
        "gpu_mode_info",
        (*GPU_LABELS, "virtualization", "compute_mode", "persistence", "geforce", "unified_memory"),
        "The GPU's modes and brand, each empty where unknown. Always 1.",
    ),
    *_fields(
        "gpu_",
        GPU_LABELS,
        up="1 if the GPU responds; 0 for a GPU that was seen and is now lost, which then has no readings.",
        utilization_ratio="Share of time with a kernel running, sampled in the background "
        "(nvmlDeviceGetSamples, DCGM_FI_DEV_GPU_UTIL).",
        memory_used_bytes="VRAM in use, without reserved memory (nvmlDeviceGetMemoryInfo).",
        memory_total_bytes="VRAM installed (nvmlDeviceGetMemoryInfo).",
        memory_reserved_bytes="VRAM reserved by the driver (nvmlDeviceGetMemoryInfo_v2).",
        memory_activity_ratio="Share of time that VRAM was read or written (nvmlDeviceGetUtilizationRates).",
        encoder_utilization_ratio="NVENC load; absent with no encoder (nvmlDeviceGetEncoderUtilization).",
        decoder_utilization_ratio="NVDEC load (nvmlDeviceGetDecoderUtilization).",
        encoder_sessions="Open NVENC sessions (nvmlDeviceGetEncoderStats).",
        encoder_latency_seconds="Mean time to encode a frame (nvmlDeviceGetEncoderStats).",
        encoder_mean_ratio="Mean NVENC load over the utilisation target's window.",
        temperature_celsius="Core temperature (nvmlDeviceGetTemperature).",
        memory_temperature_celsius="Memory temperature (DCGM_FI_DEV_MEMORY_TEMP).",
        power_watts="Power drawn (nvmlDeviceGetPowerUsage).",
        power_limit_watts="Power limit in force (nvmlDeviceGetEnforcedPowerLimit).",
        sm_clock_hertz="SM clock (nvmlDeviceGetClockInfo).",
        remap_pending="1 while a row remapping waits for a reset (nvmlDeviceGetRemappedRows).",
        remap_failed="1 when a row remapping has failed (nvmlDeviceGetRemappedRows).",
        engine_activity_ratio="Graphics engine activity (GPM, DCGM_FI_PROF_GR_ENGINE_ACTIVE).",
        sm_activity_ratio="Share of SMs that are active (GPM, DCGM_FI_PROF_SM_ACTIVE).",
        tensor_activity_ratio="Tensor core activity (GPM, DCGM_FI_PROF_PIPE_TENSOR_ACTIVE).",
        dram_activity_ratio="Share of memory bandwidth in use (GPM, DCGM_FI_PROF_DRAM_ACTIVE).",
        sessions="Pods that hold a slice of the GPU.",
        saturated_seconds="How long utilisation has stayed above the saturated threshold.",
        nearly_full_seconds="How long VRAM fill has stayed above the memory_full threshold.",
    ),
    _node(
        "gpu_encoder_frames_per_second", GPU_LABELS, "Mean frame rate of the NVENC sessions.", "encoder_fps"
    ),
    _node(
        "gpu_memory_time_to_full_seconds",
        GPU_LABELS,
        "Time until VRAM is full at its present steady growth; absent when it is not growing.",
        "seconds_to_full",
    ),
    _node(
        "gpu_process_list_blind",
        GPU_LABELS,
        "1 when the GPU is in use but the exporter cannot see its processes (needs hostPID).",
        "blind",
    ),
    _node(
        "gpu_suspect",
        GPU_LABELS,
        "1 when a hardware fault or an unhealthy slice makes the GPU unfit for new work.",
    ),
    _node(
        "gpu_recovery_action_info",
        (*GPU_LABELS, "action"),
        "The recovery action that the driver asks for, such as none, reset_gpu or reboot_node. Always 1.",
    ),
    _node(
        "gpu_other_memory_bytes",
        (*GPU_LABELS, "owner"),
        "VRAM in use that belongs to no pod, by owner: host or unattributed.",
    ),
    _node("gpu_slices", (*GPU_LABELS, "state"), "Slices that are free, idle, active, unknown or unhealthy."),
    _node("gpu_throttled", (*GPU_LABELS, "reason"), "1 while the clocks are throttled for this reason."),
    _node(
        "gpu_ecc_errors_total",
        (*GPU_LABELS, "kind"),
        "Corrected and uncorrected ECC errors since the driver was loaded.",
    ),
    _node("gpu_busy_seconds_total", GPU_LABELS, "Utilisation summed over time."),
    _node("gpu_observed_seconds_total", GPU_LABELS, "Time for which the GPU's utilisation was known."),
    _node("gpu_energy_joules_total", GPU_LABELS, "Energy used since the exporter started."),
    _node(
        "gpu_xid_info",
        (*GPU_LABELS, "xid", "class"),
        "An XID that the GPU has reported, at any time. Always 1.",
    ),
    _node("gpu_xid_errors_total", (*GPU_LABELS, "xid", "class"), "XID events since the exporter started."),
    _node("gpu_xid_last_timestamp_seconds", (*GPU_LABELS, "xid", "class"), "When this XID was last seen."),
    _node(
        "gpu_xid_pod_info",
        (*GPU_LABELS, "xid", "class", "namespace", "pod"),
        "A pod that was on the GPU when this XID was last seen. Always 1.",
    ),
    _node(
        "gpu_target_met",
        (*GPU_LABELS, "target"),
        "1 if the GPU meets the target, 0 if not; absent if unknown.",
    ),
    _node(
        "gpu_target_value",
        (*GPU_LABELS, "target"),
        "The value that the target was judged on: mean utilisation, or sessions.",
    ),
    _node(
        "gpu_target_covered_seconds", (*GPU_LABELS, "target"), "How much of the target's window was measured."
    ),
    _node(
        "gpu_threshold",
        (*GPU_LABELS, "name", "bound"),
        "A limit from the settings, in base units: utilization (min, window), sessions (min, max), and the "
        "max of memory_full, saturated, encoder_saturated, encoder_latency, temperature, idle_below and "
        "idle_after.",
    ),
    _node("mig_info", (*MIG_LABELS, "profile"), "A MIG instance. Always 1."),
    *_fields(
        "mig_",
        MIG_LABELS,
        memory_used_bytes="VRAM in use in the instance.",
        memory_total_bytes="VRAM of the instance.",
        activity_ratio="Graphics engine activity of the instance (GPM, DCGM_FI_PROF_GR_ENGINE_ACTIVE).",
    ),
    *_fields(
        "vgpu_",
        VGPU_LABELS,
        memory_used_bytes="VRAM in use in a virtual machine's vGPU.",
        memory_total_bytes="VRAM of a virtual machine's vGPU.",
        utilization_ratio="The vGPU's share of the physical GPU's time (nvmlDeviceGetVgpuUtilization).",
        encoder_utilization_ratio="The vGPU's share of NVENC (nvmlDeviceGetVgpuUtilization).",
        decoder_utilization_ratio="The vGPU's share of NVDEC (nvmlDeviceGetVgpuUtilization).",
    ),
    _node(
        "node_encoder_session_limit",
        ("node",),
        "NVENC sessions that the machine's GeForce GPUs allow in total.",
    ),
    _node(
        "node_driver_released",
        ("node",),
        "1 while the exporter has released the driver for the GPU Operator.",
    ),
    _node("node_exporter_info", ("node", "node_uid"), "A node with a running node exporter. Always 1."),
]

_PODS = [
    _node(
        "pod_info",
        ("node", "namespace", "pod", "uid", "workload_kind", "workload"),
        "A pod on a GPU, with a label_* for each pod label that the settings list. Always 1.",
    ),
    _node(
        "pod_gpu_slices",
        POD_LABELS,
        "Slices held; 0 for a pod that uses the GPU without one.",
        "slice_count",
    ),
    *_fields(
        "pod_gpu_",
        POD_LABELS,
        utilization_ratio="The pod's share of the GPU's time, over a trailing window "
        "(nvmlDeviceGetProcessUtilization).",
        memory_used_bytes="VRAM of the pod's compute, graphics and MPS processes, each counted once.",
        memory_growth_bytes_per_second="Steady growth of the pod's VRAM; 0 where there is none.",
        encoder_utilization_ratio="The pod's share of NVENC, over a trailing window.",
        decoder_utilization_ratio="The pod's share of NVDEC, over a trailing window.",
        encoder_sessions="The pod's open NVENC sessions (nvmlDeviceGetEncoderSessions).",
        encoder_latency_seconds="The longest time to encode a frame among the pod's sessions.",
        streaming="1 while the pod has an NVENC or capture session open; absent where that is unknown.",
        quiet_seconds="How long the pod has been neither busy nor streaming; absent in a crash loop.",
    ),
    _node(
        "pod_gpu_encoder_frames_per_second",
        POD_LABELS,
        "Mean frame rate of the pod's sessions.",
        "encoder_fps",
    ),
    _node(
        "pod_gpu_idle",
        POD_LABELS,
        "1 for an idle pod, 0 for an active one; absent where that is unknown, and in a crash loop.",
    ),
    _node(
        "pod_gpu_allowed_without_slice",
        POD_LABELS,
        "1 if the settings allow the pod to use the GPU without a slice; absent if it holds one.",
    ),
    _node(
        "pod_gpu_memory_budget_bytes",
        (*POD_LABELS, "kind"),
        "The pod's VRAM budget: explicit, or its fair_share.",
    ),
    _node("pod_gpu_busy_seconds_total", POD_LABELS, "The pod's utilisation summed over time."),
    _node(
        "pod_gpu_slice_seconds_total",
        (*POD_LABELS, "state"),
        "Slices held, summed over time: active, idle or unknown.",
    ),
    _node("slice_info", SLICE_LABELS, "A held slice. Always 1."),
    *_fields(
        "slice_",
        SLICE_LABELS,
        utilization_ratio="The container's utilisation, split evenly over its slices of the GPU.",
        memory_used_bytes="The container's VRAM, split evenly over its slices of the GPU.",
    ),
]

_RESOURCE = ("node", "resource")
_CLUSTER = [
    _cluster("node_info", ("node", "model", "sharing"), "A GPU node, as its labels describe it. Always 1."),
    _cluster(
        "node_inventory_info",
        ("node", "node_uid", "pool", "gpus", "replicas", "memory_total_bytes"),
        "A GPU node's pool, and its GPUs as its labels describe them. Always 1.",
    ),
    _cluster("node_ready", ("node",), "1 if the node is Ready."),
    _cluster("node_unschedulable", ("node",), "1 if the node is cordoned."),
    _cluster(
        "node_cordon_timestamp_seconds",
        ("node", "user", "reason"),
        "When gputop cordoned the node, for whom and why; absent without such a cordon.",
    ),
    _cluster(
        "node_cordoned_by_guard", ("node",), "1 while the node's cordon is the guard's; absent otherwise."
    ),
    _cluster(
        "action_timestamp_seconds",
        ("node", "subject", "action", "message", "user"),
        "When a gputop command changed a node, a pod or a workload, for as long as its Event exists.",
    ),
    _cluster(
        "node_driver_changing", ("node",), "1 while the GPU Operator upgrades the driver or reconfigures MIG."
    ),
    _cluster(
        "node_gpus_expected",
        ("node",),
        "Physical GPUs that the node should have: the most that its labels have "
        "shown, or the annotation gputop.io/expected-gpus.",
    ),
    _cluster("node_gpus_stated", ("node",), "The annotation gputop.io/expected-gpus; absent without it."),
    _cluster("node_slices_capacity", _RESOURCE, "Slices that the device plugin advertises."),
    _cluster("node_slices_allocatable", _RESOURCE, "Slices that are healthy."),
    _cluster("node_slices_requested", _RESOURCE, "Slices that the scheduler counts as used."),
    _cluster("node_slices_oversubscribed", _RESOURCE, "Slices requested beyond those that are allocatable."),
    _cluster("node_oversubscription_ratio", ("node",), "Slices requested for each physical GPU."),
    _cluster(
        "node_admission_failed_pods", ("node",), "GPU pods that the kubelet rejected and that still exist."
    ),
    _cluster(
        "node_steering_taints",
        ("node", "state"),
        "Taints that rebalance or the guard put on the node: active or expired.",
    ),
    _cluster(
        "pod_requested_slices",
        ("node", "namespace", "pod", "uid", "phase", "resource"),
        "Slices that an unfinished pod requests. Its phase is Unscheduled until it has a node.",
    ),
    _cluster("pod_restarts", ("namespace", "pod"), "Restarts of a GPU pod; absent before its first exit."),
    _cluster(
        "pod_crash_loop",
        ("namespace", "pod"),
        "1 for a GPU pod in a crash loop; absent before its first exit.",
    ),
    _cluster(
        "pod_last_exit_timestamp_seconds",
        ("namespace", "pod", "container", "reason", "exit_code"),
        "When one of a GPU pod's containers last exited.",
    ),
    _cluster("pods_waiting", (), "Pending GPU pods that are not scheduled yet."),
    _cluster(
        "pod_waiting_seconds",
        ("namespace", "pod"),
        "How long a Pending GPU pod has waited to be scheduled; gated pods are left out.",
    ),
    Metric(
        PREFIX + "scheduling_latency_seconds",
        "histogram",
        (),
        "From a GPU pod's creation to its binding, in whole seconds, for pods bound since the "
        "exporter started.",
        "cluster",
    ),
    _cluster(
        "pod_oom_kills_total", ("namespace", "pod"), "OOM kills of a GPU pod since the exporter started."
    ),
    _cluster(
        "pod_last_oom_kill_timestamp_seconds",
        ("node", "namespace", "pod", "container"),
        "When the container was last OOM killed, within the oom target's window.",
    ),
    _cluster(
        "pod_vram_kills_total",
        ("namespace", "pod"),
        "Exits of a GPU pod's containers with a CUDA out-of-memory error since the exporter started. "
        "Only those that a termination message shows, or with --read-logs a log.",
    ),
    _cluster(
        "pod_last_vram_kill_timestamp_seconds",
        ("node", "namespace", "pod", "container"),
        "When the container last exited with a CUDA out-of-memory error, within the oom target's window.",
    ),
    _cluster(
        "cluster_target_met",
        ("target",),
        "1 if the oom or scheduling target is met, 0 if not; absent if unknown.",
    ),
    _cluster(
        "cluster_target_value", ("target",), "The value that the target was judged on: OOM kills, or seconds."
    ),
    _cluster("cluster_target_covered_seconds", ("target",), "How much of the target's window was watched."),
    _cluster(
        "cluster_threshold", ("name", "bound"), "The max and the window of the oom and scheduling targets."
    ),
]

_SOURCE = ("node", "role", "source")
_BOTH = [
    Metric(PREFIX + name, "gauge", labels, help, "both")
    for name, labels, help in (
        (
            "source_up",
            _SOURCE,
            "1 if the source answers; absent if it is not configured.",
        ),
        ("source_last_success_timestamp_seconds", _SOURCE, "When the source last answered."),
        ("source_duration_seconds", _SOURCE, "How long the source's last answer took."),
        (
            "build_info",
            ("role", "version", "demo"),
            "The exporter's role and version; demo is true for simulated data. Always 1.",
        ),
    )
]

_DECISION = ("policy", "action", "reason", "outcome")
_GUARD = [
    Metric(f"{PREFIX}guard_{name}", _kind(name), labels, help, "guard")
    for name, labels, help in (
        ("leader", (), "1 for the guard that runs the policies, 0 for one that stands by."),
        (
            "paused",
            (),
            "1 while the guard is paused. This and the following gauges come from the leader alone.",
        ),
        ("breaker_open", (), "1 while the breaker keeps the guard from cordoning and evicting."),
        ("tainted_nodes", (), "Nodes that have the guard's taint."),
        ("cordoned_nodes", (), "Nodes that the guard has cordoned."),
        ("cordon_budget_nodes", (), "The most nodes that the guard may have cordoned."),
        ("recent_evictions", (), "Pods that the guard has evicted or stopped in the last hour."),
        ("policy_info", ("policy", "mode"), "A policy's mode: off, report or act. Always 1."),
        ("policy_supported_nodes", ("policy",), "Nodes whose current readings support the policy."),
        (
            "policy_stuck_seconds",
            ("policy", "mode"),
            "How long the policy has had work that it cannot do, or no node to work on; 0 if neither.",
        ),
        (
            "standing_decisions",
            _DECISION,
            "Decisions that hold now: in_force, would, waiting, held or failed.",
        ),
        ("actions_total", _DECISION, "Actions since this guard started: done, would, failed or unknown."),
    )
]

METRICS = {metric.name: metric for metric in (*_GPUS, *_PODS, *_CLUSTER, *_BOTH, *_GUARD)}


def fields_with(labels: tuple[str, ...]) -> list[Metric]:
    """Return the metrics with exactly these labels whose value is one attribute of the snapshot."""
    return [metric for metric in METRICS.values() if metric.field and metric.labels == labels]
