import gzip

import pytest

from gputop.node.sources.dcgm import FreezeCheck
from gputop.node.sources.dcgm_parser import MAX_METRICS_BYTES, parse_metrics
from gputop.util.errors import InputError
from gputop.util.units import MIB
from tests.cases import CASES, case, fleet_of


async def gpus_of(name, **more):
    [view] = (await case(name, **more)).nodes
    return view.gpus


def mib(amount):
    return None if amount is None else amount / MIB


def values(gpu):
    return (
        gpu.utilization_ratio,
        gpu.encoder_utilization_ratio,
        mib(gpu.memory_used_bytes),
        mib(gpu.memory_total_bytes),
    )


def pods(gpu):
    return {use.key: (use.slices, mib(use.memory_used_bytes), use.utilization_ratio) for use in gpu.pods}


def saved_metrics(name):
    return (CASES / "dcgm" / f"{name}.prom").read_bytes()


async def test_blank_codes_are_unknown_and_a_large_real_counter_is_kept():
    [gpu] = await gpus_of("blank-sentinels-2x")
    assert values(gpu) == (0.12, 0, 2048, 2048 + 13061)
    assert (gpu.temperature_celsius, gpu.power_watts, gpu.energy_joules) == (44, 27.5, 61_000_000)
    assert (gpu.memory_temperature_celsius, gpu.sm_activity_ratio) == (None, None)
    assert parse_metrics(saved_metrics("blank-sentinels-2x"), "it")[0].blank_values == 4


async def test_engine_activity_does_not_pass_for_utilisation_nor_a_pods_name_for_a_nodes():
    [view] = (await case("no-gpu-util-2x")).nodes
    [gpu] = view.gpus
    assert (values(gpu), gpu.engine_activity_ratio, gpu.pods) == ((None, 0.18, 9000, 15109), 0.63, ())
    assert view.name == "no-gpu-util-2x"


async def test_legacy_names():
    [gpu] = await gpus_of("legacy-names")
    assert (values(gpu), gpu.temperature_celsius, gpu.power_watts, gpu.pods) == (
        (0.55, 0.09, 4096, 14912),
        58,
        48.25,
        (),
    )


async def test_nothing_is_charged_to_the_exporters_own_pod():
    first, second = await gpus_of("exported-pod-3x")
    assert (first.utilization_ratio, mib(first.memory_used_bytes)) == (0.64, 12000)
    assert pods(first) == {"research/jupyter-user1": ((), None, None)}
    assert (second.utilization_ratio, mib(second.memory_used_bytes), second.pods) == (0, 1, ())


async def test_the_one_pod_that_gke_names_is_not_charged_the_whole_gpu():
    [gpu] = await gpus_of("gke-one-pod-of-four-3x", nodes="gke-time-sharing")
    assert (values(gpu), gpu.fill_ratio) == ((0.88, None, 9216, 15360), 0.6)
    assert (gpu.temperature_celsius, gpu.power_watts, gpu.sessions, gpu.slices["free"]) == (None, None, 4, 0)
    assert pods(gpu) == {f"media/worker-6d5f7c9b8-p{n}": ((), None, None) for n in range(4)}


async def test_a_sticky_xid_is_one_application_fault_at_an_unknown_time():
    fleet = await case("xid-sticky-prof-zero-3x")
    [gpu] = fleet.nodes[0].gpus
    assert [(xid.code, xid.kind, xid.count, xid.last_seen) for xid in gpu.xids] == [
        (31, "application", None, None)
    ]
    assert (gpu.utilization_ratio, gpu.suspect, gpu.pods[0].state) == (0.97, "", "unknown")
    assert [(event.at, event.serious) for event in fleet.events] == [(None, False)]


async def test_mig_instances_sit_under_their_gpu_and_power_counts_once():
    [view] = (await case("mig-rows-4x")).nodes
    split, whole = view.gpus
    assert view.last_load.power_watts == 510
    assert [
        (instance.id, instance.activity_ratio, mib(instance.memory_used_bytes))
        for instance in split.instances
    ] == [
        (1, 0.8, 30000),
        (2, 0.1, None),
    ]
    assert ({use.key: use.mig for use in split.pods}, split.utilization_ratio) == (
        {"ml/train-a": 1, "ml/eval-b": 2},
        None,
    )
    assert (whole.utilization_ratio, mib(whole.memory_used_bytes), list(pods(whole))) == (
        0.7,
        60000,
        ["serving/llm-0"],
    )


async def test_text_as_a_value_costs_that_line_alone():
    fleet = await case("text-as-value-4x")
    [gpu] = fleet.nodes[0].gpus
    [instance] = gpu.instances
    assert (instance.id, instance.profile, gpu.temperature_celsius) == (3, "2g.12gb", 47)
    assert (mib(instance.memory_used_bytes), mib(instance.memory_total_bytes)) == (3000, 3000 + 9032)
    assert fleet.notices == ("gpu-10: Skipped 2 unreadable lines of dcgm-exporter's metrics.",)


async def test_a_gpus_value_copied_to_its_pods_is_charged_to_none():
    [gpu] = await gpus_of("vgpu-copied-values-4x")
    assert (values(gpu), gpu.power_watts, mib(gpu.unattributed_memory_bytes)) == (
        (0.72, 0.4, 9000, 15360),
        61.5,
        9000,
    )
    assert pods(gpu) == {
        "vdi/vdi-0": ((0,), None, None),
        "vdi/vdi-1": ((2,), None, None),
        "vdi/vdi-2": ((3,), None, None),
    }


async def test_empty_metrics_are_reported_and_the_node_keeps_its_inventory():
    fleet = await case("vgpu-idle-empty-4x", nodes="gke-time-sharing")
    assert "0 samples" in fleet.notices[0]
    assert (fleet.nodes[0].gpus, fleet.nodes[0].inventory.cards, fleet.target("utilization").state) == (
        (),
        1,
        "unknown",
    )


@pytest.mark.parametrize("name", ["per-process-rows-4x", "ratio-names-49"])
async def test_rows_per_pod_count_once_beside_the_gpus_own(name):
    [gpu] = await gpus_of(name)
    assert (values(gpu), mib(gpu.unattributed_memory_bytes)) == ((0.8, 0.35, 11800, 23034), 2300)
    assert pods(gpu) == {
        "serving/llm-0": ((0,), 8000, 0.55),
        "research/jupyter-user2": ((1, 2), 1500, 0.1),
        "vdi/vdi-7": ((3,), None, None),
    }
    assert {(use.encoder_utilization_ratio, use.may_stream) for use in gpu.pods} == {(None, True)}


async def test_unified_memory_has_no_vram_and_no_memory_temperature():
    [view] = (await case("gb10-lowercase-hostname-4x")).nodes
    [gpu] = view.gpus
    assert (view.name, gpu.utilization_ratio, gpu.temperature_celsius, gpu.power_watts) == (
        "spark-15",
        0.91,
        57,
        38.5,
    )
    assert (gpu.fill_ratio, view.last_load.fill_ratio, gpu.memory_temperature_celsius) == (None, None, None)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: (text + text).encode(),
        lambda text: text.rstrip().encode(),
    ],
    ids=["BOM and CRLF", "UTF-16", "UTF-16 without a BOM", "every line twice", "no last newline"],
)
def test_metrics_read_the_same_however_they_were_saved(save):
    original = saved_metrics("per-process-rows-4x")
    assert parse_metrics(save(original.decode()), "it") == parse_metrics(original, "it")


@pytest.mark.parametrize(
    ("field", "value", "attribute"),
    [
        *(("GPU_UTIL", value, "utilization_ratio") for value in ("101", "-1", "NaN", "+Inf", "2147483632")),
        ("GPU_UTIL_RATIO", "80", "utilization_ratio"),
        ("FB_USED", "20000", "memory_used_bytes"),
        ("FB_USED_BYTES", "2147483634", "memory_used_bytes"),
        ("GPU_TEMP", "4000", "temperature_celsius"),
        ("POWER_USAGE", "-3", "power_watts"),
    ],
)
def test_an_impossible_reading_is_unknown(field, value, attribute):
    text = f'DCGM_FI_DEV_FB_TOTAL{{UUID="GPU-a"}} 15360\nDCGM_FI_DEV_{field}{{UUID="GPU-a"}} {value}\n'
    [gpu] = parse_metrics(text.encode(), "it")[0].cards
    assert (getattr(gpu, attribute), gpu.memory_total_bytes) == (None, 15360 * MIB)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>login</html>", "it is HTML"),
        (b'{"kind": "List"}', "--objects"),
        (b'gputop_gpu_up{gpu="0"} 1\n', "--exporter"),
        (b"node_load1 0.5\n", "no DCGM_ line"),
        (b"", "is empty"),
        (gzip.compress(b"DCGM_", mtime=0), "gzip"),
        (b"DCGM_FI_DEV_GPU_UTIL{gpu=", "no readable line"),
    ],
)
async def test_a_wrong_file_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "page").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        await fleet_of(dcgm=(str(tmp_path / "page"),))


async def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "page").open("wb") as file:
        file.truncate(MAX_METRICS_BYTES * 100)
    with pytest.raises(InputError, match="limit of 32 MiB"):
        await fleet_of(dcgm=(str(tmp_path / "page"),))


def test_metrics_whose_energy_stands_still_for_minutes_are_frozen():
    [reading], check = parse_metrics(saved_metrics("blank-sentinels-2x"), "it"), FreezeCheck()
    check.check(reading, 0)
    check.check(reading, 180)
    with pytest.raises(Exception, match="frozen"):
        check.check(reading, 181)
