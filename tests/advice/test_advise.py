import json

import pytest
import yaml
from msgspec.structs import replace

from gputop.advice.capacity.answer import CapacityQuery, advise
from gputop.advice.capacity.show import headline
from gputop.deviceplugin.discover import PluginInstalls
from gputop.deviceplugin.profile import load_profile
from gputop.feeds.prometheus.session_usage import SessionUsage
from gputop.model.settings import SessionsTarget, Settings, Targets
from gputop.util.errors import GputopError
from gputop.util.units import MIB
from tests.advice import objects
from tests.advice.objects import GPU, LABEL, answer, config_map, invoke, saved, sharing
from tests.cases import CASES
from tests.lab.kubelet import CAPTURES
from tests.plan.fleets import fleet, node, pod, pods


def advised(*views, past=(), settings=None, **query):
    return advise(fleet(*views), settings or Settings(), CapacityQuery(**query), past, PluginInstalls([]), [])


def room(*views, **options):
    [capacity] = advised(*views, **options).models
    return capacity.fits, capacity.limit


def test_the_scarcest_of_slices_vram_and_encoder_decides():
    assert room(node("n", pods("p", 100, 100))) == (6, "slices")
    assert room(node("n", pods("p", 1000, 2000))) == (3, "VRAM")
    assert room(node("n", pods("p", 100, 100, encoder_utilization_ratio=0.3))) == (1, "encoder")
    view = node("n", pods("p", 100, 100, encoder_sessions=2))
    assert room(replace(view, snapshot=replace(view.snapshot, encoder_session_limit=8))) == (2, "NVENC cap")


def test_the_count_ends_where_the_plugin_may_pick_a_full_gpu():
    tenants = [*pods("p", 1000, 1000, 1000), pod("q", 1000, card=1)]
    view = node("n", tenants, cards=2)
    crowded = replace(view.gpus[1], memory_used_bytes=8000 * MIB)
    assert room(view) == (12, "slices")
    assert room(replace(view, snapshot=replace(view.snapshot, gpus=(view.gpus[0], crowded)))) == (1, "VRAM")


def test_with_the_largest_node_lost_its_sessions_take_up_the_room():
    small = node("small", pods("b", 1500), mib=13_000)
    large = node("large", [*pods("a", 1500), *pods("c", 1500, card=1)], cards=2, mib=13_000)
    assert headline(advised(large, small)) == "21 slices free; 21 more sessions fit, or 5 if large fails."
    assert "2 of its sessions would not fit on another GPU" in headline(advised(large))


def test_unavailable_nodes_fit_nothing_and_those_without_readings_are_not_counted():
    closed = node("closed", spec={"unschedulable": True}), node("broken", allocatable={GPU: 7})
    advice = advised(node("n", pods("p", 100)), node("stale", stale=True), *closed)
    assert (advice.free_slices, advice.fits, advice.unjudged_slices, advice.without_largest) == (
        30,
        7,
        8,
        None,
    )


def test_a_cordoned_node_does_not_hide_what_limits_the_schedulable_ones():
    advice = advised(node("n", pods("p", 1000, 2000)), node("closed", spec={"unschedulable": True}))
    assert (advice.fits, advice.models[0].limit) == (3, "VRAM")
    assert "Not counted as usable: 8 free slices on closed (cordoned)." in advice.notes


def test_without_readings_the_slices_of_schedulable_nodes_are_an_upper_bound():
    file = CASES / "nodes/drain-strands-sessions-ocp.json"
    assert invoke("advise", "--objects", file).stdout.startswith(
        "9 slices free; at most 5 more sessions fit."
    )
    [rollout] = answer("advise", "--objects", file)["rollouts"]
    assert rollout["config_map"]["metadata"]["namespace"] == "nvidia-gpu-operator"
    assert rollout["steps"][0]["command"].startswith("oc apply")


def test_slices_under_a_second_name_are_not_counted():
    advice = answer("advise", "--objects", CAPTURES / "nvidia-plugin/objects.json")
    assert (advice["free_slices"], f"{GPU} on real-1" in advice["notes"][0]) == (16 - 7, True)


def test_sharing_whole_gpus_warns_of_the_pods_that_request_several(tmp_path):
    file = saved(tmp_path, objects.node("n", cards=4), objects.pod("trainer", "n", slices=4))
    assert "Keep unshared nodes for team/trainer." in invoke("advise", "--objects", file, "-o", "yaml").stdout


def test_history_takes_precedence_over_current_readings_and_its_amount_is_stated():
    past = [
        SessionUsage("n-0", "ns", f"p{n}", "w", (3000 if n < 19 else 9000) * MIB, None, None, 86400)
        for n in range(20)
    ]
    [capacity] = advised(node("n", pods("p", 100)), past=past).models
    assert (capacity.session.memory_bytes, capacity.fits) == (3000 * MIB, 3)
    assert (capacity.session.basis, capacity.session.has_little_data) == ("20 pods, 480 pod-hours", False)


@pytest.mark.parametrize(
    ("tenants", "replicas"),
    [
        ([pod("desk", 1000), pod("big", 4000, memory_growth_bytes_per_second=MIB)], 8),
        ([pod("desk", 1000), pod("big", 4000, memory_budget_bytes=MIB, budget_kind="explicit")], 8),
        ([*pods("desk", 1000, 1000), pod("big", 4000)], 8),
        ([*pods("desk", 1000, 1000), *pods("big", 3500, 4000)], 2),
        ([pod("big", 4000, memory_growth_bytes_per_second=MIB)], 2),
    ],
    ids=["leaking", "over its budget", "far above all others", "one of two large pods", "alone"],
)
def test_one_leaker_does_not_set_the_replicas(tenants, replicas):
    [capacity] = advised(node("n", tenants)).models
    assert (capacity.replicas.advised, capacity.session.outliers) == (replicas, ("ns/big",) * (replicas == 8))


def test_a_pending_pod_adds_a_gpu_to_its_own_pool_and_one_reading_retires_none():
    [lab] = [each for each in answer("--demo", "advise")["models"] if each["model"] == "T4"]
    assert {count["pool"]: count["change"] for count in lab["gpu_counts"]} == {
        "class": 1,
        "gke": 0,
        "lab": 0,
        "ocr": 0,
    }


def test_a_workload_counts_its_own_size_requests_and_nodes():
    desk = pod("desk", 500, cpu="4", spec={"nodeSelector": {"pool": "vdi"}})
    views = node("vdi", [desk, pod("other", 4000)], labels={"pool": "vdi"}), node("elsewhere")
    assert room(*views, workload="ns/desk") == (2, "cpu")
    kind = views[0].pods[0].workload[0].lower()
    assert room(*views, workload=f"{kind}/desk") == room(*views, workload=f"ns/{kind}s/desk") == (2, "cpu")
    for wrong in ("ns/dsk", "ns/job/desk"):
        with pytest.raises(GputopError, match="Did you mean 'ns/desk'"):
            advised(*views, workload=wrong)


@pytest.mark.parametrize(
    ("model", "sizes", "expected"),
    [
        ("Tesla T4", (), (4, "guideline")),
        ("Tesla T4", (500,), (6, "guideline")),
        ("Tesla T4", (3000,), (3, "VRAM")),
        ("NVIDIA A10", (), (8, "guideline")),
        ("NVIDIA GeForce RTX 3090", (), (8, "guideline")),
        ("NVIDIA GeForce RTX 4090", (), (8, "guideline")),
        ("NVIDIA GeForce RTX 4090", (500,), (12, "guideline")),
        ("NVIDIA L4", (100,), (16, "sessions target")),
        ("NVIDIA A100", (9900,), (1, "VRAM")),
        ("NVIDIA A100", (), (None, "no guideline, no data")),
    ],
)
def test_replicas_start_at_the_guideline_and_follow_the_measurements(model, sizes, expected):
    settings = Settings(targets=Targets(sessions=SessionsTarget(max=16)))
    [capacity] = advised(node("n", pods("p", *sizes), gpu={"model": model}), settings=settings).models
    assert (capacity.replicas.advised, capacity.replicas.limit) == expected


def test_two_geforce_gpus_share_one_nvenc_cap(tmp_path):
    file = saved(tmp_path, objects.node("n", cards=2, model="NVIDIA-GeForce-RTX-4090"))
    [capacity] = answer("advise", "--objects", file)["models"]
    assert (capacity["replicas"]["advised"], capacity["replicas"]["limit"]) == (4, "NVENC cap")


def test_hami_is_excluded_and_gke_gets_no_config_map():
    hami = answer("advise", "--objects", CASES / "nodes/hami-split.json")
    assert (hami["fits"], hami["rollouts"], "HAMi" in hami["notes"][-1]) == (None, [], True)
    with pytest.raises(GputopError, match="max-shared-clients-per-gpu"):
        invoke("advise", "-o", "yaml", "--objects", CASES / "nodes/gke-time-sharing.json")


@pytest.mark.parametrize("flags", [["-o", "yaml"], ["--replicas", 1], ["--replicas", 6], ["--replicas", 64]])
def test_what_it_prints_passes_doctor(flags):
    text = invoke("advise", "--demo", *flags).stdout
    done = invoke("doctor", "--plugin-config", "-", "-o", "json", input=text)
    assert text.startswith("# DEMO")
    assert {finding["severity"] for finding in json.loads(done.stdout)["findings"]} == {"info"}


def test_a_new_count_keeps_the_name_the_flags_and_other_nodes_profiles(tmp_path):
    present = (
        sharing(4, more="renameByDefault: true\nfailRequestsGreaterThanOne: true\n")
        + "flags: {migStrategy: none}"
    )
    file = saved(
        tmp_path,
        objects.node("n", 4, resource=GPU + ".shared", labels={"pool": "vdi"}),
        objects.node("other", 2, labels={LABEL: "theirs"}),
        objects.policy(name="sharing", default="ours"),
        config_map({"ours": present, "theirs": sharing(2), "broken": sharing(1)}),
    )
    text = invoke("advise", "--objects", file, "--replicas", 6, "-l", "pool=vdi").stdout
    data = yaml.safe_load(text)["data"]
    new = data.pop("time-slicing-6-renamed")
    assert data == {"ours": present, "theirs": sharing(2)}
    assert str(load_profile(new, "")) == f"time-slicing, {GPU}.shared × 6; requests above 1 are refused"
    assert "migStrategy: none" in new
    assert f"kubectl label node n {LABEL}=time-slicing-6-renamed" in text
    assert "cannot load them: broken" in text
    assert "clusterpolicy" not in text


def test_under_helm_the_charts_own_config_map_is_left_alone(tmp_path):
    owned = {"annotations": {"meta.helm.sh/release-name": "nvdp"}}
    theirs = config_map({"default": sharing(2)}, "nvdp-configs", "nvdp", owned)
    file = saved(tmp_path, objects.node("n", 2), objects.helm_plugin("nvdp-configs"), theirs)
    [rollout] = answer("advise", "--objects", file)["rollouts"]
    assert [step["command"] for step in rollout["steps"][1:3]] == [
        "helm upgrade nvdp nvdp/nvidia-device-plugin --version 0.17.0 -n nvdp --reset-then-reuse-values "
        "--set config.name=gpu-sharing --set config.default=time-slicing-4 --set config.map=null",
        "gputop doctor",
    ]


def test_a_namespace_is_advised_only_on_the_models_that_it_uses():
    product, theirs = f"{GPU}.product", pod("theirs", meta={"namespace": "far"})
    views = (
        node("a", pods("p", 1000), labels={product: "NVIDIA-A10"}),
        node("t", [theirs], labels={product: "Tesla-T4"}),
    )
    advice = advised(*views, namespace="ns")
    assert ([capacity.model for capacity in advice.models], advice.unjudged_slices) == (["A10"], 0)
    assert "Excluded because namespace ns has no pod on them: T4." in advice.notes
    assert list(advice.rollouts[0].profiles.values()) == [("a",)]


def test_a_selector_that_matches_nothing_is_refused():
    with pytest.raises(GputopError, match="No GPU node has the labels 'pool=typo'"):
        advised(node("n"), selector="pool=typo")
