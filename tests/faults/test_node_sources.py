"""Faults of the simulated kubelet and dcgm-exporter, under a running exporter."""

import itertools

from gputop.util.units import MIB
from tests.faults.rig import comes_up, goes_down, injected, logged, scraped, workstation
from tests.lab.kubelet import Kubelet, holding, replicas
from tests.lab.mock import serve
from tests.lab.nvml import Card, card_uuid
from tests.lab.processes import wait_for

UUID = card_uuid(0)
SHORTER = "from gputop.node import dcgm\ndcgm.TIMEOUT_SECONDS, dcgm.FROZEN_SECONDS = 3, 1\n"


def test_a_kubelet_socket_that_is_missing_then_made_anew_then_rate_limited(stack, tmp_path):
    kubelet = stack.enter_context(Kubelet())
    kubelet.stop()
    _, exporter = workstation(stack, tmp_path, "--pod-resources", kubelet.socket_path)

    def give(pod):
        kubelet.set([holding(f"vdi/{pod}", f"{UUID}::0")], {"nvidia.com/gpu": replicas(UUID, 4)})

    with scraped(exporter):
        goes_down(exporter, "kubelet", "There is no kubelet socket")
        exporter.expect("gputop_gpu_utilization_ratio", "gpu", {"0": 0.4})
        give("first")
        kubelet.start()
        exporter.expect("gputop_pod_gpu_slices", "pod", {"first": 1})

        kubelet.stop()
        goes_down(exporter, "kubelet", "There is no kubelet socket")
        give("second")
        kubelet.start()
        exporter.expect("gputop_pod_gpu_slices", "pod", {"second": 1})

        kubelet.rate_limit()
        goes_down(exporter, "kubelet", "rate-limiting")
        exporter.expect("gputop_pod_gpu_slices", "pod", {})
        assert exporter.values("gputop_gpu_slices", "state").get("free", 0) == 0, "unknown is not free"
        give("third")
        kubelet.rate_limit(0)
        exporter.expect("gputop_pod_gpu_slices", "pod", {"third": 1})
    assert logged(exporter, "kubelet") == ["down", "back"] * 3


def test_a_dcgm_exporter_that_is_slow_frozen_truncated_or_endless(stack, tmp_path):
    joules = itertools.count(1)

    def page(used_mib, energy):
        figures = {"FB_USED": used_mib, "FB_FREE": 20000, "TOTAL_ENERGY_CONSUMPTION": energy * 1000}
        lines = (f'DCGM_FI_DEV_{name}{{gpu="0",UUID="{UUID}"}} {value}\n' for name, value in figures.items())
        return "".join(lines).encode()

    def trickle(request):
        while not request.stopping.wait(0.1):
            yield b"# more to come\n"

    faults = [
        (trickle, "did not answer in full within 3 s"),
        (lambda _: page(7, 10**6), "is frozen"),
        (lambda _: page(9999, 1)[:-2], "broke off in the middle of a line"),
        (lambda _: (200, {"Content-Length": "9000"}, page(9999, 1)), "without sending complete message body"),
        (lambda _: itertools.repeat(b"# padding\n" * 100_000), "larger than the limit of 32 MiB"),
    ]
    dcgm = stack.enter_context(serve(lambda _: page(100, next(joules))))
    _, exporter = workstation(stack, tmp_path, "--dcgm", dcgm.url, env=injected(tmp_path, SHORTER))
    with scraped(exporter):
        comes_up(exporter, "dcgm")
        healthy = dcgm.reply
        for fault, cause in faults:
            dcgm.reply = fault
            goes_down(exporter, "dcgm", cause)
            exporter.expect("gputop_gpu_utilization_ratio", "gpu", {"0": 0.4})
            dcgm.reply = healthy
            comes_up(exporter, "dcgm")
    assert logged(exporter, "nvml") == ["up"]


def test_dcgm_stands_in_for_a_driver_that_fails_and_steps_back(stack, tmp_path):
    page = (
        f'DCGM_FI_DEV_GPU_UTIL{{gpu="0",UUID="{UUID}"}} 90\nDCGM_FI_DEV_FB_USED{{gpu="0",UUID="{UUID}"}} 5\n'
    )
    dcgm = stack.enter_context(serve(lambda _: page.encode()))
    driver, exporter = workstation(stack, tmp_path, "--dcgm", dcgm.url, state="unloaded")
    with scraped(exporter):
        exporter.expect("gputop_gpu_memory_used_bytes", "gpu", {"0": 5 * MIB})
        wait_for(lambda: exporter.values("gputop_gpu_busy_seconds_total")[()] > 0)
        driver.set([Card(utilization=40)])
        exporter.expect("gputop_gpu_utilization_ratio", "gpu", {"0": 0.4})
