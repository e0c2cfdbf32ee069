"""A dcgm-exporter page, in the form with rows per pod, that tells what a simulated node does."""


def dcgm_page(node, host=None):
    lines = []
    for index, card in enumerate(node.cards):
        device = f'gpu="{index}",UUID="{card.uuid}",modelName="{card.model}",Hostname="{host or node.name}"'
        used = sum(process.memory_mib for process in card.processes)
        figures = {
            "GPU_UTIL": sum(process.sm for process in card.processes),
            "ENC_UTIL": sum(process.encoder for process in card.processes),
            "FB_USED": used,
            "FB_FREE": card.total_mib - card.reserved_mib - used,
            "FB_RESERVED": card.reserved_mib,
        }
        lines += [f"DCGM_FI_DEV_{name}{{{device}}} {value}" for name, value in figures.items()]
        for held in node.holdings:
            uuid, _, replica = held.device_id.partition("::")
            if uuid == card.uuid:
                uid, process = node.running[f"{held.namespace}/{held.pod}"]
                pod = f'{device},container="main",namespace="{held.namespace}",pod="{held.pod}"'
                pod += f',pod_uid="{uid}",vgpu="{replica}"'
                lines.append(f"DCGM_FI_DEV_GPU_UTIL{{{pod}}} {process.sm if process else 0}")
                lines.append(f"DCGM_FI_DEV_FB_USED{{{pod}}} {process.memory_mib if process else 0}")
    return "".join(line + "\n" for line in lines).encode()


def figures(shown):
    """Of a node in `status -o json`: what every feed knows."""
    card = (
        "uuid",
        "utilization_ratio",
        "encoder_utilization_ratio",
        "memory_used_bytes",
        "memory_total_bytes",
        "sessions",
    )
    pod = (
        "namespace",
        "name",
        "uid",
        "slices",
        "memory_used_bytes",
        "utilization_ratio",
        "memory_budget_bytes",
    )
    return [
        {key: gpu[key] for key in card} | {"pods": [{key: one[key] for key in pod} for one in gpu["pods"]]}
        for gpu in shown["gpus"]
    ]
