"""Scenarios of several hours, in the notation of `cases`, with the alerts that each must fire."""

from typing import NamedTuple


class Day(NamedTuple):
    """One scenario: `minutes` of input series, and the alerts that they fire."""

    name: str
    minutes: int
    series: str
    fired: tuple[str, ...]
    """Every alert that fires at any time during the scenario."""


def _gpu(gpu: str, sharing: str) -> str:
    return f"""
        gpu_info{{{gpu},sharing={sharing}}} 1
        gpu_up{{{gpu}}} 1
        gpu_memory_total_bytes{{{gpu}}} 1000
        gpu_ecc_errors_total{{{gpu},kind=uncorrected}} 1
        gpu_threshold{{{gpu},name=utilization,bound=min}} 0.8
        gpu_threshold{{{gpu},name=sessions,bound=max}} 8
        gpu_threshold{{{gpu},name=memory_full,bound=max}} 0.95
        gpu_threshold{{{gpu},name=saturated,bound=max}} 0.95
        gpu_threshold{{{gpu},name=encoder_saturated,bound=max}} 0.9
        gpu_threshold{{{gpu},name=temperature,bound=max}} 85"""


_CLUSTER = """
    build_info{role=cluster} 1
    cluster_threshold{name=oom,bound=max} 0
    cluster_threshold{name=scheduling,bound=max} 5"""

_NODE = f"""{_CLUSTER}{_gpu("CARD", "time-slicing")}{_gpu("CARD2", "none")}
    node_ready{{NODE}} 1
    node_unschedulable{{NODE}} 0
    node_gpus_expected{{NODE}} 2
    node_exporter_info{{NODE}} 1
    source_up{{NVML}} 1"""

# Desktops fill one GPU and outgrow their fair shares; a job loads its model until the other is full.
_BUSY = """
    gpu_utilization_ratio{CARD} 0.99
    gpu_target_value{CARD,target=utilization} 0.97
    gpu_target_value{CARD,target=sessions} 8
    gpu_memory_used_bytes{CARD} 900
    gpu_memory_time_to_full_seconds{CARD} _x30 300 240 stale
    gpu_encoder_utilization_ratio{CARD} 0.7x59 0.97x29 0.7x90
    gpu_temperature_celsius{CARD} 83
    gpu_throttled{CARD,reason=power_cap} 1
    gpu_xid_last_timestamp_seconds{CARD,xid=13,class=application} _x40 2400x140
    gpu_ecc_errors_total{CARD,kind=corrected} 0+1x180
    pod_gpu_slices{CARD,DESK} 1
    pod_gpu_memory_used_bytes{CARD,DESK} 500
    pod_gpu_memory_budget_bytes{CARD,DESK,kind=fair_share} 125
    pod_gpu_utilization_ratio{CARD,DESK} 0.6
    pod_gpu_idle{CARD,DESK} 0
    pod_gpu_slices{CARD,OTHER} 0
    pod_gpu_allowed_without_slice{CARD,OTHER} 1
    pod_gpu_utilization_ratio{CARD,OTHER} 0.39
    pod_gpu_idle{CARD,OTHER} 0
    gpu_target_value{CARD2,target=utilization} 1
    gpu_memory_used_bytes{CARD2} 0+99x10 990x169
    gpu_memory_time_to_full_seconds{CARD2} 600-60x9 stale
    pod_gpu_slices{CARD2,namespace=ml,pod=train} 1
    cluster_target_value{target=scheduling} 2x59 40x59 2x60
    cluster_target_value{target=oom} 0x89 1x90
    pod_last_oom_kill_timestamp_seconds{NODE,DESK,container=app} _x90 5400x90"""

_QUIET = """
    gpu_target_value{CARD,target=utilization} 0
    gpu_target_value{CARD,target=sessions} 1
    gpu_target_value{CARD2,target=utilization} 0
    gpu_memory_used_bytes{CARD} 50
    gpu_slices{CARD,state=free} 7
    pod_gpu_slices{CARD,DESK} 1
    pod_gpu_idle{CARD,DESK} 1
    pod_gpu_quiet_seconds{CARD,DESK} 600+60x180
    node_ready{node=gpu-2} 1x59 0x2 stale
    node_exporter_info{node=gpu-2} 1x59 stale"""


def _upgrade(node: str, start: int, leaves: bool) -> str:
    """Return the series of a 30-minute driver upgrade: a cordon, a reboot and a time without slices.

    If `leaves`, the exporter's pod leaves the node meanwhile. Otherwise it stays and releases the driver.
    """

    def values(usual: int, during: int | None, after: int, minutes: int) -> str:
        middle = f"stale _x{minutes - 1}" if during is None else f"{during}x{minutes - 1}"
        return f"{usual}x{start + after - 1} {middle} {usual}x{180 - start - after - minutes}"

    return f"""
        node_gpus_expected{{node={node}}} 1
        node_driver_changing{{node={node}}} {values(0, 1, 0, 30)}
        node_unschedulable{{node={node}}} {values(0, 1, 1, 29)}
        node_ready{{node={node}}} {values(1, 0, 8, 8)}
        node_slices_allocatable{{node={node},resource=r}} {values(8, 0, 3, 28)}
        node_slices_oversubscribed{{node={node},resource=r}} {values(0, 2, 3, 28)}
        node_exporter_info{{node={node}}} {values(1, None, 3, 32) if leaves else 1}
        node_driver_released{{node={node}}} {values(0, None if leaves else 1, 3, 25)}
        source_up{{node={node},role=node,source=nvml}} {values(1, None if leaves else 0, 3, 32)}
        gpu_up{{node={node},gpu=0,uuid={node}}} {values(1, None if leaves else 0, 3, 32)}"""


DAYS = [
    Day(
        "a busy day",
        180,
        _NODE + _BUSY,
        ("EncoderSaturated", "OomTargetMissed", "PodOomKilled", "SchedulingSlow", "XidApplication"),
    ),
    Day("a quiet night, with a node scaled away", 180, _NODE + _QUIET, ("IdleHolder", "UtilizationLow")),
    Day(
        "a rolling driver upgrade",
        180,
        _CLUSTER + _upgrade("gpu-1", 10, True) + _upgrade("gpu-2", 40, False) + _upgrade("gpu-3", 70, True),
        (),
    ),
    Day("nothing is scraped", 20, "", ("ClusterRoleMissing",)),
]
