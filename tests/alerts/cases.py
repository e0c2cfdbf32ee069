"""The test cases of each alert: series that fire it, and series that stay just short of firing it.

Each line is a metric without its prefix, then one column of values for each of several clusters that have the
same node names. The first cluster must fire and the others must not. A value is a constant, `-` for no
series, or promtool's notation at one sample a minute. A line with one column applies to all clusters.
"""

from typing import NamedTuple


class Case(NamedTuple):
    """Input series, and the labels and annotations with which `alert` must be firing at `minute`."""

    alert: str
    minute: int
    series: str
    labels: str
    summary: str
    command: str


DOCTOR = "gputop doctor"
DOCTOR_NODE = "gputop doctor gpu-1"
WHY_NODE = "gputop why node/gpu-1"
GUARD = "gputop guard --status"
WHY = "gputop why vdi/desk"

_VRAM = """
    gpu_memory_total_bytes{CARD} 1100
    gpu_memory_reserved_bytes{CARD} 100
    gpu_threshold{CARD,name=memory_full,bound=max} 0.95"""

_TARGETS = [
    Case("UtilizationLow", 65, """
        gpu_target_value{CARD,target=utilization} 0.68 | 0.70 | 0.68
        gpu_target_value{CARD2,target=utilization} 0.9 | 0.91 | 0.9
        gpu_threshold{CARD,name=utilization,bound=min} 0.8 | 0.8 | 0.5
        gpu_threshold{CARD2,name=utilization,bound=min} 0.8""",
        "", "The fleet's GPUs are 79% busy, which is under the target.", "gputop status"),
    Case("SessionsOverTarget", 20, """
        gpu_target_value{CARD,target=sessions} 9 | 8 | 1 | 9
        gpu_threshold{CARD,name=sessions,bound=min} 4
        gpu_threshold{CARD,name=sessions,bound=max} 8 | 8 | 8 | 12""",
        "CARD", "gpu-1 GPU 0 has 9 sessions, which is over the target.",
        DOCTOR_NODE),
    Case("OomTargetMissed", 2, """
        cluster_target_value{target=oom} 1 | 0 | 1
        cluster_threshold{name=oom,bound=max} 0 | 0 | 1
        cluster_threshold{name=oom,bound=window} 86400""",
        "", "The fleet has had 1 OOM kill(s) of GPU pods, which is over the target.", "gputop status"),
    Case("SchedulingSlow", 20, """
        cluster_target_value{target=scheduling} 6 | 5 | 6
        cluster_threshold{name=scheduling,bound=max} 5 | 5 | 30""",
        "", "The fleet's GPU pods wait 6s for a node, which is over the target.", "gputop status"),
    # The first sample of the first series is enough.
    Case("PodOomKilled", 20, """
        pod_last_oom_kill_timestamp_seconds{NODE,DESK,container=app} _x20 1170 | 300""",
        "NODE,DESK,container=app", "vdi/desk on gpu-1: container app was OOM killed 30s ago.", WHY),
    Case("PodVramKilled", 20, """
        pod_last_vram_kill_timestamp_seconds{NODE,DESK,container=app} _x20 1170 | 300 | -
        pod_last_oom_kill_timestamp_seconds{NODE,DESK,container=app} - | - | 1170""",
        "NODE,DESK,container=app",
        "vdi/desk on gpu-1: container app ran out of VRAM and exited 30s ago.", WHY),
    Case("PodWaiting", 2, """
        pod_waiting_seconds{DESK} 960 | 900 | 960
        pod_waiting_seconds{OTHER} 950 | 10 | 950
        cluster_threshold{name=scheduling,bound=max} 5 | 5 | 3600""",
        "DESK", "vdi/desk has been Pending for 16m 0s, waiting for a GPU.", WHY),
    Case("AdmissionFailed", 20, """
        node_admission_failed_pods{NODE} 1 | 0 | 1
        node_driver_changing{NODE} 0 | 0 | 1""",
        "NODE", "The kubelet of gpu-1 has rejected 1 GPU pod(s).", WHY_NODE),
]  # fmt: skip

_HARDWARE = [
    Case("GpuLost", 10, """
        gpu_up{CARD} 1x7 0x2 | 1x9 0 | 1x4 0x5 | 1x4 0x5 | 1x4 0x5
        source_up{NVML} 1 | 1 | 1x4 0x5 | 1 | 0
        source_up{NODE,role=node,source=dcgm} - | - | 1 | - | 1x4 0x5
        node_driver_changing{NODE} 0 | 0 | 0 | 1 | 0
        node_unschedulable{NODE} 1""",
        "CARD", "gpu-1 GPU 0 (GPU-a) is lost: 1 GPU no longer responds.", WHY_NODE),
    Case("DriverDown", 10, """
        gpu_up{CARD} 1x6 0x3
        source_up{NVML} 1x6 0x3
        node_unschedulable{NODE} 0x6 1x3
        node_cordoned_by_guard{NODE} _x7 1x2 | -""",
        "NODE", "The NVIDIA driver on gpu-1 has stopped responding; it served 1 GPU(s).", DOCTOR_NODE),
    Case("DriverDown", 10, """
        gpu_up{CARD} 1x6 0x3 | 1x8 0x1 | - | 1x6 0x3 | 1x6 stale | 1
        source_up{NVML} 1x6 0x3 | 1x8 0x1 | 0 | 1x6 0x3 | 1x6 0x3 | -
        node_unschedulable{NODE} 0 | 0 | 0 | 1 | 0 | 0
        node_driver_released{NODE} 0 | 0 | 0 | 0 | 0x6 1x3 | 0""",
        "NODE", "The NVIDIA driver on gpu-1 has stopped responding; it served 1 GPU(s).", DOCTOR_NODE),
    # A reboot after which the driver does not load, and so the exporter's container does not start.
    Case("DriverDown", 30, """
        node_gpus_expected{NODE} 1
        source_up{NVML} 1x4 stale
        node_ready{NODE} 1x4 0x2 1x22 | 1x4 0x2 1x22 | 1x4 0x14 1x10
        node_slices_allocatable{NODE,resource=nvidia.com/gpu} 8x4 0x25 | 8 | 8x4 0x25""",
        "NODE", "The NVIDIA driver on gpu-1 has stopped responding; it served 1 GPU(s).", DOCTOR_NODE),
    Case("NodeNotReady", 10, """
        node_ready{NODE} 1x4 0x5 | 1x5 0x4 | 1x4 0x5
        node_unschedulable{NODE} 0 | 0 | 1
        node_slices_requested{NODE,resource=nvidia.com/gpu} 6""",
        "NODE", "GPU node gpu-1 is not Ready, with 6 slice(s) in use.", WHY_NODE),
    # A cordon suppresses it for two hours and no longer.
    Case("NodeNotReady", 140, """
        node_ready{NODE} 0
        node_unschedulable{NODE} 0x9 1x130 | 0x19 1x120""",
        "NODE", "GPU node gpu-1 is not Ready, with 0 slice(s) in use.", WHY_NODE),
    Case("GpusMissing", 15, """
        node_gpus_expected{NODE} 2
        gpu_up{CARD} 1 | 1 | 1 | - | 1
        gpu_up{CARD2} - | 1 | 0 | - | -
        source_up{NVML} 1 | 1 | 1 | 0 | 1
        node_unschedulable{NODE} 0 | 0 | 0 | 0 | 1""",
        "NODE", "gpu-1 has 1 GPU(s) fewer than expected.", DOCTOR_NODE),
    # After a reboot the exporter is new, and has never seen the GPU.
    Case("GpusMissing", 40, """
        node_gpus_expected{NODE} 1
        node_ready{NODE} 1x4 0x2 1x32
        gpu_up{CARD} 1x4 stale | 1x4 stale _x14 1x19
        source_up{NVML} 1x4 stale _x4 1x29""",
        "NODE", "gpu-1 has 1 GPU(s) fewer than expected.", DOCTOR_NODE),
    # The cluster exporter has restarted too, and the node's labels now count one GPU.
    Case("GpusMissing", 40, """
        node_gpus_expected{NODE} 2x4 stale _x4 1x30
        node_gpus_stated{NODE} - | _x35 1x5
        gpu_up{CARD} 1x4 stale _x4 1x30
        gpu_up{CARD2} 1x4 stale""",
        "NODE", "gpu-1 has 1 GPU(s) fewer than expected.", DOCTOR_NODE),
    Case("XidHardware", 20, """
        gpu_xid_last_timestamp_seconds{CARD,xid=79,class=hardware} _x6 360x14 | _x5 300x15 | -
        gpu_xid_last_timestamp_seconds{CARD,xid=43,class=info} _x6 360x14""",
        "CARD,xid=79", "gpu-1 GPU 0 reported XID 79, a hardware fault, 14m 0s ago.", WHY_NODE),
    Case("RecoveryNeeded", 10, """
        gpu_recovery_action_info{CARD,action=reboot_node} 1 | - | - | _x8 1x2
        gpu_recovery_action_info{CARD,action=none} - | 1 | - | 1x7 stale
        gpu_recovery_action_info{CARD,action=recover_imex_domain} - | - | 1 | -""",
        "CARD,action=reboot_node",
        "The driver asks for reboot_node on gpu-1 GPU 0: 1 GPU is unfit for new work.", WHY_NODE),
    Case("XidWarning", 20, """
        gpu_xid_last_timestamp_seconds{CARD,xid=94,class=warning} _x6 360x14 | _x5 300x15""",
        "CARD,xid=94", "gpu-1 GPU 0 reported XID 94 14m 0s ago.", WHY_NODE),
    Case("XidApplication", 20, """
        gpu_xid_last_timestamp_seconds{CARD,xid=31,class=application} _x6 360x14 | _x5 300x15""",
        "CARD,xid=31", "A program on gpu-1 GPU 0 caused XID 31 14m 0s ago.", WHY_NODE),
    Case("EccUncorrected", 30, """
        gpu_ecc_errors_total{CARD,kind=uncorrected} 2x19 3x10 | 2 | 2x9 3x20 | 2x19 0x10
        gpu_ecc_errors_total{CARD,kind=corrected} 0+5x30""",
        "CARD", "gpu-1 GPU 0 has had 1 new uncorrected ECC error(s).", WHY_NODE),
    Case("RowRemapFailed", 10, "gpu_remap_failed{CARD} 1 | 0",
        "CARD", "gpu-1 GPU 0 has failed to remap bad memory (remap_failed is 1).", WHY_NODE),
    Case("RowRemapPending", 20, "gpu_remap_pending{CARD} 1 | 0",
        "CARD", "gpu-1 GPU 0 needs a reset to remap bad memory (remap_pending is 1).", WHY_NODE),
    Case("SlicesUnhealthy", 15, """
        gpu_slices{CARD,state=unhealthy} 1 | 0 | 1
        gpu_slices{CARD,state=free} 7
        node_driver_changing{NODE} 0 | 0 | 1""",
        "CARD", "The device plugin reports 1 unhealthy slice(s) on gpu-1 GPU 0.", WHY_NODE),
    Case("GpuHot", 15, """
        gpu_temperature_celsius{CARD} 86 | 85 | 86
        gpu_threshold{CARD,name=temperature,bound=max} 85 | 85 | 90""",
        "CARD", "gpu-1 GPU 0 is at 86 °C.", WHY_NODE),
    Case("GpuThrottled", 15, """
        gpu_throttled{CARD,reason=hw_thermal} 1 | 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0
        gpu_throttled{CARD,reason=power_cap} 1""",
        "CARD,reason=hw_thermal", "gpu-1 GPU 0 is throttled by hw_thermal 100% of the time.",
        WHY_NODE),
]  # fmt: skip

_SHARING = [
    # The larger pod is within its budget, so the smaller is the culprit.
    Case("VramNearlyFull", 10, _VRAM + """
        gpu_info{CARD,sharing=time-slicing} 1
        gpu_memory_used_bytes{CARD} 960 | 950 | 500x7 960x2
        gpu_other_memory_bytes{CARD,owner=host} 10
        pod_gpu_memory_used_bytes{CARD,DESK} 350
        pod_gpu_memory_budget_bytes{CARD,DESK,kind=fair_share} 125
        pod_gpu_memory_used_bytes{CARD,OTHER} 600
        pod_gpu_memory_budget_bytes{CARD,OTHER,kind=explicit} 600""",
        "CARD,DESK", "VRAM of gpu-1 GPU 0 is 96% full; vdi/desk is furthest over its VRAM budget.",
        WHY_NODE),
    Case("VramNearlyFull", 10, _VRAM + """
        gpu_info{CARD,sharing=time-slicing} 1 | -
        gpu_info{CARD,sharing=none} - | 1
        gpu_memory_used_bytes{CARD} 990
        gpu_other_memory_bytes{CARD,owner=host} 890 | 0
        pod_gpu_memory_used_bytes{CARD,DESK} 100 | 990
        pod_gpu_memory_budget_bytes{CARD,DESK,kind=fair_share} 125 | 1000""",
        "CARD,owner=host", "VRAM of gpu-1 GPU 0 is 99% full; the largest excess is host memory.", WHY_NODE),
    Case("VramNearlyFull", 10, _VRAM + """
        gpu_info{CARD,sharing=mps} 1
        gpu_memory_used_bytes{CARD} 960 | 950""",
        "CARD", "VRAM of gpu-1 GPU 0 is 96% full.", WHY_NODE),
    # The GPU is full in every cluster. An instance counts when it is full itself, and shared.
    Case("VramNearlyFull", 10, _VRAM + """
        gpu_info{CARD,sharing=mig-time-slicing} 1
        gpu_memory_used_bytes{CARD} 990
        mig_memory_total_bytes{CARD,mig=1} 500
        mig_memory_used_bytes{CARD,mig=1} 480 | 475 | 480
        slice_info{CARD,DESK,mig=1,slice=0} 1 | 1 | -
        pod_gpu_slices{CARD,DESK,mig=1} 1""",
        "CARD,mig=1", "VRAM of gpu-1 GPU 0 MIG 1 is 96% full.", WHY_NODE),
    Case("VramFilling", 10, """
        gpu_memory_used_bytes{CARD} 900
        gpu_memory_time_to_full_seconds{CARD} 840 | 900 | 840
        pod_gpu_slices{CARD,DESK} 1
        pod_gpu_memory_growth_bytes_per_second{CARD,DESK} 9
        pod_gpu_slices{CARD,OTHER} 1 | 1 | -
        pod_gpu_memory_growth_bytes_per_second{CARD,OTHER} 1 | 1 | -""",
        "CARD,DESK", "VRAM of gpu-1 GPU 0 will be full in 14m 0s; vdi/desk grows fastest.", WHY),
    Case("VramFilling", 10, """
        gpu_memory_used_bytes{CARD} 900
        gpu_memory_time_to_full_seconds{CARD} 840 | -
        pod_gpu_slices{CARD,DESK} 1
        pod_gpu_memory_growth_bytes_per_second{CARD,DESK} 0
        pod_gpu_slices{CARD,OTHER} 1""",
        "CARD", "VRAM of gpu-1 GPU 0 will be full in 14m 0s.", WHY_NODE),
    Case("PodOverBudget", 15, """
        pod_gpu_memory_used_bytes{CARD,DESK} 4096 | 2048
        pod_gpu_memory_budget_bytes{CARD,DESK,kind=explicit} 2048""",
        "CARD,DESK,kind=explicit", "vdi/desk is 2kiB over its VRAM budget on gpu-1 GPU 0.",
        WHY),
    Case("PodOverBudget", 15, _VRAM + """
        gpu_memory_used_bytes{CARD} 960 | 950
        pod_gpu_memory_used_bytes{CARD,DESK} 625
        pod_gpu_memory_budget_bytes{CARD,DESK,kind=fair_share} 125""",
        "CARD,DESK,kind=fair_share", "vdi/desk is 500B over its VRAM budget on gpu-1 GPU 0.",
        WHY),
    Case("PodOverBudget", 15, _VRAM + """
        gpu_memory_used_bytes{CARD} 480 | 970
        mig_memory_total_bytes{CARD,mig=1} 500
        mig_memory_used_bytes{CARD,mig=1} 480 | 475
        pod_gpu_memory_used_bytes{CARD,DESK,mig=1} 450
        pod_gpu_memory_budget_bytes{CARD,DESK,mig=1,kind=fair_share} 250""",
        "CARD,DESK,mig=1,kind=fair_share", "vdi/desk is 200B over its VRAM budget on gpu-1 GPU 0 MIG 1.",
        WHY),
    Case("StarvationSuspected", 20, """
        gpu_info{CARD,sharing=time-slicing} 1 | 1 | 1 | 1 | -
        gpu_utilization_ratio{CARD} 0.96 | 0.94 | 0.96 | 0.96 | 0.96
        gpu_threshold{CARD,name=saturated,bound=max} 0.95
        pod_gpu_utilization_ratio{CARD,DESK} 0.82
        pod_gpu_idle{CARD,DESK} 0
        pod_gpu_utilization_ratio{CARD,OTHER} 0.12 | 0.12 | 0.13 | 0 | 0.12
        pod_gpu_idle{CARD,OTHER} 0 | 0 | 0 | 1 | 0""",
        "CARD,DESK", "gpu-1 GPU 0 is saturated and 1 active pod(s) get little GPU time; "
        "vdi/desk uses the most.", WHY_NODE),
    Case("UseWithoutSlice", 15, """
        pod_gpu_memory_used_bytes{CARD,DESK} 1048576
        pod_gpu_slices{CARD,DESK} 0 | 0 | 1
        pod_gpu_allowed_without_slice{CARD,DESK} 0 | 1 | -""",
        "CARD,DESK", "vdi/desk holds no slice and uses 1MiB of gpu-1 GPU 0.", WHY),
    Case("Oversubscribed", 20, """
        node_slices_oversubscribed{NODE,resource=nvidia.com/gpu} 1 | 0 | 1
        node_driver_changing{NODE} 0 | 0 | 1""",
        "NODE,resource=nvidia.com/gpu",
        "Pods on gpu-1 hold 1 more nvidia.com/gpu than is allocatable.", DOCTOR_NODE),
    Case("IdleHolder", 70, """
        pod_gpu_quiet_seconds{CARD,DESK} 0+60x70
        pod_gpu_idle{CARD,DESK} 0x9 1x60 | 0x10 1x59 | 1 | -
        pod_gpu_slices{CARD,DESK} 1 | 1 | 0 | 1""",
        "CARD,DESK", "vdi/desk holds a slice of gpu-1 GPU 0 and has been idle for 1h 10m 0s.",
        WHY),
    Case("SteeringTaintLeft", 10, """
        node_steering_taints{NODE,state=expired} 1 | 0
        node_steering_taints{NODE,state=active} 0 | 1""",
        "NODE", "A rebalance or a guard that was killed left 1 taint(s) on gpu-1.",
        "gputop rebalance --cleanup --dry-run"),
]  # fmt: skip

_STREAMING = [
    Case("EncoderSaturated", 15, """
        gpu_encoder_utilization_ratio{CARD} 0.91 | 0.89 | 0.91
        gpu_threshold{CARD,name=encoder_saturated,bound=max} 0.9 | 0.9 | 0.95""",
        "CARD", "The encoder of gpu-1 GPU 0 is 91% busy.", WHY_NODE),
    Case("EncoderLatencyHigh", 10, """
        gpu_encoder_latency_seconds{CARD} 0.051 | 0.049 | 0.051
        gpu_encoder_sessions{CARD} 2 | 2 | 0
        gpu_threshold{CARD,name=encoder_latency,bound=max} 0.05""",
        "CARD", "gpu-1 GPU 0 takes 51ms to encode a frame.", WHY_NODE),
    # Neither GPU is at the limit by itself.
    Case("EncoderSessionCap", 5, """
        gpu_encoder_sessions{CARD} 5
        gpu_encoder_sessions{CARD2} 3 | 2 | 3 | 3
        gpu_mode_info{CARD,geforce=true} 1
        gpu_mode_info{CARD2,geforce=true} 1 | 1 | - | 1
        gpu_mode_info{CARD2,geforce=false} - | - | 1 | -
        node_encoder_session_limit{NODE} 8 | 8 | 8 | -""",
        "NODE", "gpu-1 has 8 NVENC sessions open, which is its limit; the next will fail.",
        WHY_NODE),
]  # fmt: skip

_MONITORING = [
    Case("ExporterMissing", 20, """
        node_gpus_expected{NODE} 4
        node_ready{NODE} 1 | 1 | 0 | 1 | 1
        node_exporter_info{NODE} - | 1 | - | - | -
        node_info{NODE,sharing=passthrough} - | - | - | 1 | -
        node_driver_changing{NODE} 0 | 0 | 0 | 0 | 1""",
        "NODE", "gpu-1 is Ready, but no exporter reports on its GPUs (at least 4).", DOCTOR_NODE),
    Case("ExporterMissing", 25, """
        node_ready{NODE} 1
        node_info{NODE,sharing=vgpu} 1
        gpu_info{CARD,sharing=vgpu} 1x2 stale | -""",
        "NODE", "gpu-1 is Ready, but no exporter reports on its GPUs (at least 1).", DOCTOR_NODE),
    Case("ClusterRoleMissing", 20, """
        node_exporter_info{NODE} 1
        build_info{role=cluster} - | 1 | 1x9 stale""",
        "", "The cluster exporter is not reporting; 1 node exporter(s) are. "
        "OOM kills, Pending pods and missing nodes cannot be detected.", DOCTOR),
    Case("ClusterRoleMissing", 25, "build_info{role=cluster} 1x4 stale | 1",
        "", "The cluster exporter is not reporting; 0 node exporter(s) are. "
        "OOM kills, Pending pods and missing nodes cannot be detected.", DOCTOR),
    Case("SourceDown", 15, """
        source_up{NODE,role=node,source=kubelet} 1x4 0x10 | 1x5 0x9 | - | 1x4 0x10
        source_last_success_timestamp_seconds{NODE,role=node,source=kubelet} 240 | 300 | - | 240
        node_unschedulable{NODE} 0 | 0 | 0 | 1""",
        "NODE,role=node,source=kubelet", "The exporter on gpu-1 has had no response from kubelet for 11m 0s.",
        DOCTOR_NODE),
    Case("SourceDown", 15, "source_up{role=cluster,source=kubernetes} 0 | 1",
        "role=cluster,source=kubernetes",
        "The cluster exporter has had no response from kubernetes since it started.", DOCTOR),
    Case("GuardBreakerOpen", 5, """
        guard_breaker_open{} 1 | 0
        guard_cordoned_nodes{} 2""",
        "", "The guard's breaker is open, with 2 node(s) cordoned. It cordons and evicts nothing more.",
        GUARD),
    Case("GuardAbsent", 20, "guard_leader{instance=a} 1x4 0x15 | 1 | -",
        "", "No guard leads; 1 replica(s) are running.", GUARD),
    Case("GuardAbsent", 25, "guard_leader{instance=a} 1x4 stale | 1",
        "", "No guard leads; 0 replica(s) are running.", GUARD),
    Case("GuardPolicyStuck", 5, """
        guard_policy_stuck_seconds{policy=faults,mode=act} 1860 | 1700 | 1860
        guard_policy_stuck_seconds{policy=idle,mode=report} 9000
        guard_breaker_open{} 0 | 0 | 1""",
        "policy=faults", "The guard's faults policy has been unable to do its work for 31m 0s.", GUARD),
    Case("ProcessListBlind", 20, "gpu_process_list_blind{CARD} 1 | 0",
        "NODE", "The exporter on gpu-1 cannot see the processes on 1 busy GPU(s).", DOCTOR_NODE),
    Case("WorkloadLabelsLost", 15, """
        pod_info{NODE,job=pods,namespace=gputop,pod=gputop-x,exported_namespace=vdi,exported_pod=desk} 1 | -
        pod_info{NODE,job=pods,DESK} - | 1""",
        "job=pods", "Job pods overwrites or drops the name or namespace of 1 GPU pod(s).", DOCTOR),
    Case("DriverChangeStuck", 140, "node_driver_changing{NODE} 0x9 1x130 | 0x19 1x120 | 0x9 1x120 0x9",
        "NODE", "gpu-1 has been changing its driver or MIG layout for over 2h 0m 0s.", DOCTOR_NODE),
]  # fmt: skip

CASES = [*_TARGETS, *_HARDWARE, *_SHARING, *_STREAMING, *_MONITORING]
