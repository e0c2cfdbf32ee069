"""Helpers that render a simulated node as dcgm-exporter's /metrics output, and compare feeds."""


def dcgm_page(node, host=None):
    """Return dcgm-exporter's /metrics output for a simulated node, with series per pod."""
    lines = []
    for index, gpu in enumerate(node.cards):
        device = f'gpu="{index}",UUID="{gpu.uuid}",modelName="{gpu.model}",Hostname="{host or node.name}"'
        used = sum(process.memory_mib for process in gpu.processes)
        values = {
            "GPU_UTIL": sum(process.sm for process in gpu.processes),
            "ENC_UTIL": sum(process.encoder for process in gpu.processes),
            "FB_USED": used,
            "FB_FREE": gpu.total_mib - gpu.reserved_mib - used,
            "FB_RESERVED": gpu.reserved_mib,
        }
        lines += [f"DCGM_FI_DEV_{name}{{{device}}} {value}" for name, value in values.items()]
        for held in node.holdings:
            uuid, _, replica = held.device_id.partition("::")
            if uuid == gpu.uuid:
                uid, process = node.running[f"{held.namespace}/{held.pod}"]
                pod = f'{device},container="main",namespace="{held.namespace}",pod="{held.pod}"'
                pod += f',pod_uid="{uid}",vgpu="{replica}"'
                lines.append(f"DCGM_FI_DEV_GPU_UTIL{{{pod}}} {process.sm if process else 0}")
                lines.append(f"DCGM_FI_DEV_FB_USED{{{pod}}} {process.memory_mib if process else 0}")
    return "".join(line + "\n" for line in lines).encode()


def figures(shown):
    """Return the values that every feed provides, from a node in `status -o json`."""
    gpu_fields = (
        "uuid",
        "utilization_ratio",
        "encoder_utilization_ratio",
        "memory_used_bytes",
        "memory_total_bytes",
        "sessions",
    )
    pod_fields = (
        "namespace",
        "name",
        "uid",
        "slices",
        "memory_used_bytes",
        "utilization_ratio",
        "memory_budget_bytes",
    )
    return [
        {key: gpu[key] for key in gpu_fields}
        | {"pods": [{key: pod[key] for key in pod_fields} for pod in gpu["pods"]]}
        for gpu in shown["gpus"]
    ]
