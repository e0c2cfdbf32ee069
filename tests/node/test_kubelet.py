import json

import grpc
import pytest

from gputop.node.sources.kubelet import KubeletSource, find_socket
from gputop.util.errors import GputopError
from tests.lab.kubelet import CAPTURES, Kubelet, field, holding, replicas

DESK = holding("vdi/desk-0", "GPU-a::0")


@pytest.fixture
def kubelet():
    with Kubelet() as kubelet:
        kubelet.set([DESK], {"nvidia.com/gpu": replicas("GPU-a", 2)})
        yield kubelet


@pytest.fixture
async def source(kubelet):
    source = KubeletSource(kubelet.socket_path)
    yield source
    await source.aclose()


@pytest.mark.parametrize("name", ["podresources-list", "podresources-list-after-oom"])
async def test_a_real_kubelets_bytes_give_what_its_own_decoder_gave(kubelet, source, name):
    def decoded(name):
        return json.loads((CAPTURES / "kubelet" / f"{name}.json").read_text())

    kubelet.replay("kubelet", f"{name}.bin")
    allocation = await source.read()
    assert set(allocation.holdings) == {
        holding(f"{pod['namespace']}/{pod['name']}", device_id, container=container["name"])
        for pod in decoded(name)["pod_resources"]
        for container in pod["containers"]
        for devices in container.get("devices", ())
        for device_id in devices["device_ids"]
    }
    offered = [
        device_id
        for devices in decoded("podresources-allocatable")["devices"]
        for device_id in devices["device_ids"]
    ]
    assert allocation.allocatable == {"nvidia.com/gpu": tuple(sorted(offered))}


async def test_the_real_plugins_renamed_slices_are_read(kubelet, source):
    kubelet.replay("nvidia-plugin")
    allocation = await source.read()
    assert (len(allocation.holdings), len({held.pod for held in allocation.holdings})) == (7, 6)
    assert {held.resource for held in allocation.holdings} == {"nvidia.com/gpu.shared"}
    assert len(allocation.allocatable["nvidia.com/gpu.shared"]) == 16


async def test_gpus_of_every_kind_are_kept_once_and_other_devices_are_not(kubelet, source):
    kept = [
        holding("a/dra", "gpu-1-mig-1g5gb-19-0", resource="gpu.nvidia.com"),
        holding("a/gke", "nvidia0/vgpu1"),
        holding("a/mig", "MIG-b::1", resource="nvidia.com/mig-1g.5gb.shared"),
        holding("a/vm", "0000:3b:00.0", resource="nvidia.com/GA102GL_A10"),
    ]
    others = ("nvidia.com/nvswitch", "amd.com/gpu", "compute-domain.nvidia.com")
    listed = [*reversed(kept), *kept, *(holding("a/other", "x", resource=name) for name in others)]
    kubelet.set(listed, {"nvidia.com/gpu": ["b", "a", "b"], "rdma/hca": ["c"]})
    allocation = await source.read()
    assert (allocation.holdings, allocation.allocatable) == (tuple(kept), {"nvidia.com/gpu": ("a", "b")})


async def test_a_resource_claim_on_an_older_kubelet_is_known_by_its_cdi_name(kubelet, source):
    names = ("claim=3f2a9c1e-7b4d-4e8a-9c55-0d1e2f3a4b5c-gpu-2", "device=common")
    claim = field(5, field(4, *(field(1, field(1, f"k8s.gpu.nvidia.com/{name}")) for name in names)))
    kubelet.answer(field(1, field(1, "p"), field(2, "ns"), field(3, field(1, "main"), claim)))
    assert (await source.read()).holdings == (holding("ns/p", "gpu-2", resource="gpu.nvidia.com"),)


@pytest.mark.parametrize("refusal", [grpc.StatusCode.UNIMPLEMENTED, grpc.StatusCode.UNKNOWN])
async def test_a_kubelet_that_does_not_tell_its_capacity_leaves_it_unknown(kubelet, source, refusal):
    kubelet.answer(b"", refusal)
    assert (await source.read()).allocatable is None


async def test_a_missing_socket_is_reported_and_used_once_it_exists(kubelet, source):
    for _ in range(2):
        kubelet.stop()
        with pytest.raises(GputopError, match=f"no kubelet socket at {kubelet.socket_path}. Mount"):
            await source.read()
        kubelet.start()
        assert (await source.read()).holdings == (DESK,)


async def test_a_recreated_socket_costs_no_reading(kubelet, source):
    for number in range(3):
        held = holding(f"vdi/desk-{number}", "GPU-a::0")
        kubelet.set([held])
        assert (await source.read()).holdings == (held,)
        kubelet.restart()


async def test_a_file_where_nothing_listens_is_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a b%20?.sock").touch()
    with pytest.raises(GputopError, match=r"Nothing answers at .*a b%20\?\.sock"):
        await KubeletSource("a b%20?.sock").read()


async def test_a_short_rate_limit_is_waited_out_and_a_long_one_is_reported(kubelet, source):
    kubelet.rate_limit(2)
    assert (await source.read()).holdings == (DESK,)
    kubelet.rate_limit()
    kubelet.requests.clear()
    with pytest.raises(GputopError, match="rate-limiting"):
        await source.read()
    assert kubelet.requests == {"List": 4, "GetAllocatableResources": 1}
    kubelet.rate_limit(0)
    assert (await source.read()).holdings == (DESK,)


async def test_a_frozen_kubelet_is_given_up_at_the_deadline(kubelet):
    kubelet.freeze()
    with pytest.raises(GputopError, match=r"did not answer within 0\.2 s"):
        await KubeletSource(kubelet.socket_path, deadline_seconds=0.2).read()


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b"\x0a\xff\xff", "cannot be read"),
        (field(1, field(1, b"\xff\xfe")), "cannot be read"),
        (grpc.StatusCode.UNIMPLEMENTED, "does not serve"),
        (grpc.StatusCode.INTERNAL, "INTERNAL: simulated failure"),
    ],
)
async def test_a_bad_answer_is_reported_and_the_next_good_one_is_read(kubelet, source, reply, message):
    kubelet.answer(reply)
    with pytest.raises(GputopError, match=message):
        await source.read()
    kubelet.set([DESK])
    assert (await source.read()).holdings == (DESK,)


async def test_an_answer_may_have_16_mib(kubelet, source):
    kubelet.answer(field(15, bytes(15 * 2**20)))
    assert (await source.read()).holdings == ()
    kubelet.answer(field(15, bytes(17 * 2**20)))
    with pytest.raises(GputopError, match="larger than 16 MiB"):
        await source.read()


async def test_a_closed_source_can_read_again(source):
    await source.read()
    await source.aclose()
    assert (await source.read()).holdings == (DESK,)


def test_the_socket_is_found_where_a_distribution_keeps_it(tmp_path):
    assert find_socket(tmp_path) is None
    for root in ("var/lib/k0s/kubelet", "var/lib/kubelet"):
        path = tmp_path / root / "pod-resources/kubelet.sock"
        path.parent.mkdir(parents=True)
        path.touch()
        assert find_socket(tmp_path) == str(path)


async def test_an_answer_is_decoded_again_only_if_more_than_its_order_has_changed(kubelet, source):
    both, ids = [DESK, holding("vdi/other", "GPU-a::1")], replicas("GPU-a", 2)
    kubelet.set(both, {"nvidia.com/gpu": ids})
    first = await source.read()
    kubelet.set(both[::-1], {"nvidia.com/gpu": ids[::-1]})
    assert await source.read() is first
    kubelet.set(both, {"nvidia.com/gpu": ids[:1]})
    assert (await source.read()).allocatable == {"nvidia.com/gpu": (ids[0],)}
