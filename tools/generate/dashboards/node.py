from tools.generate.dashboards.panels import Column, dashboard, graph, stat, table
from tools.generate.dashboards.queries import (
    CARD,
    CARD_LEGEND,
    FILL,
    POD_LEGEND,
    USABLE,
    by,
    card,
    node_slices,
    pod,
    series,
    threshold,
)

_MIG = CARD + ", mig"
_XID = CARD + ", xid, class"
_ABOUT = CARD + ", model, sharing, driver"


def _of_card(query: str) -> str:
    return f"({query}) * on ({CARD}) group_right {by(_ABOUT, 'gpu_info')}"


NODE = dashboard(
    "node",
    "Node and card",
    "Choose a node to see its cards: their load, who holds their memory, and their health.",
    [
        stat("Ready", "Whether every chosen node is Ready.", "bool_yes_no", f"min({series('node_ready')})"),
        stat(
            "Cordoned",
            "Whether any chosen node is cordoned.",
            "bool_yes_no",
            f"max({series('node_unschedulable')})",
        ),
        stat("Cards up", "Physical cards that answer.", "none", f"sum({card('gpu_up')})"),
        stat("Slices used", "As the scheduler counts them.", "none", f"sum({node_slices('requested')})"),
        stat("Slices allocatable", "Advertised and healthy.", "none", f"sum({node_slices('allocatable')})"),
        stat(
            "Slices a card",
            "Slices requested for each physical card.",
            "none",
            f"max({series('node_oversubscription_ratio')})",
        ),
    ],
    [
        table(
            "Cards",
            "A card in MIG mode has no utilisation, and one without NVENC no encoder.",
            _ABOUT,
            Column("VRAM", "percentunit", _of_card(FILL)),
            Column("GPU", "percentunit", _of_card(card("gpu_utilization_ratio"))),
            Column("Encoder", "percentunit", _of_card(card("gpu_encoder_utilization_ratio"))),
            Column("Sessions", "none", _of_card(card("gpu_sessions"))),
            Column("Up", "bool_yes_no", _of_card(card("gpu_up"))),
            Column("Suspect", "bool_yes_no", _of_card(card("gpu_suspect"))),
            height=7,
        )
    ],
    [
        graph(
            "Utilisation",
            "The share of time with a kernel running, not how much of the chip works.",
            "percentunit",
            {CARD_LEGEND: card("gpu_utilization_ratio")},
        ),
        graph(
            "VRAM fill",
            "Used over usable, which leaves out the driver's reserve.",
            "percentunit",
            {CARD_LEGEND: FILL, "limit": f"min({threshold('memory_full')})"},
        ),
    ],
    [
        graph(
            "Utilisation by pod",
            "Each pod's own share of its card's time.",
            "percentunit",
            {POD_LEGEND: pod("pod_gpu_utilization_ratio")},
            stacked=True,
        ),
        graph(
            "VRAM by owner",
            "With all namespaces chosen, these add up to the VRAM in use.",
            "bytes",
            {
                POD_LEGEND: pod("pod_gpu_memory_used_bytes"),
                "{{owner}}": f"sum by (owner) ({by(CARD + ', owner', 'gpu_other_memory_bytes')})",
                "limit: usable": f"sum({USABLE})",
            },
            stacked=True,
        ),
    ],
    [
        graph(
            "Temperature",
            "Of each card's core.",
            "celsius",
            {CARD_LEGEND: card("gpu_temperature_celsius"), "limit": f"min({threshold('temperature')})"},
        ),
        graph(
            "Power",
            "Drawn by each card, under the highest of their limits.",
            "watt",
            {CARD_LEGEND: card("gpu_power_watts"), "limit": f"max({card('gpu_power_limit_watts')})"},
        ),
        graph(
            "Throttled cards",
            "Cards whose clocks are held down. The power cap is normal under load.",
            "none",
            {"{{reason}}": f"sum by (reason) ({by(CARD + ', reason', 'gpu_throttled')})"},
        ),
    ],
    [
        table(
            "XIDs",
            "Driver errors. The hardware class calls for a drain; the application class is the pod's fault.",
            _XID,
            Column("Last seen", "dateTimeFromNow", by(_XID, "gpu_xid_last_timestamp_seconds") + " * 1000"),
            Column("Times", "none", by(_XID, "gpu_xid_errors_total")),
        ),
        table(
            "ECC errors",
            "Since the driver was loaded. Empty on cards without ECC.",
            CARD,
            Column("Uncorrected", "none", card("gpu_ecc_errors_total", 'kind="uncorrected"')),
            Column("Corrected", "none", card("gpu_ecc_errors_total", 'kind="corrected"')),
        ),
    ],
    [
        table(
            "MIG instances",
            "Empty unless a card is in MIG mode.",
            _MIG,
            Column("VRAM used", "bytes", by(_MIG, "mig_memory_used_bytes")),
            Column("VRAM", "bytes", by(_MIG, "mig_memory_total_bytes")),
        ),
        table(
            "Sources",
            "Where the exporter's figures come from. One that is not configured is not listed.",
            "node, source",
            Column("Last answer took", "s", by("node, source", "source_duration_seconds")),
            Column("Up", "bool_yes_no", by("node, source", "source_up")),
        ),
    ],
)
