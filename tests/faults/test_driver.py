"""Faults of the simulated driver, under a running exporter."""

import signal
from pathlib import Path

from gputop.util.units import MIB
from tests.faults.rig import children, comes_up, goes_down, logged, scraped, workstation
from tests.lab.exporter import GpuNode
from tests.lab.kubelet import holding
from tests.lab.nvml import Card, Instance, Process
from tests.lab.processes import wait_for

HANG = "nvmlDeviceGetPowerUsage"


def test_a_driver_that_is_absent_then_old_then_mismatched_then_upgraded(stack, tmp_path):
    driver, exporter = workstation(stack, tmp_path, state="absent")
    with scraped(exporter) as scraper:
        goes_down(exporter, "nvml", "No NVIDIA driver found")
        scraper.goes_on()
        assert (exporter.get("/readyz").status_code, exporter.values("gputop_gpu_up")) == (200, {})

        driver.set([Card(utilization=40, energy_joules=9e6)], version="470.256.02")
        exporter.expect("gputop_gpu_info", "driver", {"470.256.02": 1})
        exporter.expect("gputop_gpu_utilization_ratio", "gpu", {"0": 0.4})
        assert exporter.values("gputop_gpu_memory_reserved_bytes") == {}, "it has no such call"
        wait_for(lambda: exporter.values("gputop_gpu_energy_joules_total")[()] > 0)

        driver.set([Card()], state="mismatched")
        goes_down(exporter, "nvml", "differ in version")
        exporter.expect("gputop_gpu_up", "gpu", {"0": 0})
        assert exporter.values("gputop_gpu_utilization_ratio") == {}

        driver.set([Card(utilization=70)])  # Its energy starts again, and ours must not.
        exporter.expect("gputop_gpu_info", "driver", {"580.95.05": 1})
        exporter.expect("gputop_gpu_utilization_ratio", "gpu", {"0": 0.7})
    assert logged(exporter, "nvml") == ["down", "back", "down", "back"]


def test_a_call_that_hangs_is_reported_at_the_deadline_and_sigterm_still_ends_all(stack, tmp_path):
    driver, exporter = workstation(stack, tmp_path, env={"GPUTOP_NVML_DEADLINE": "1s"})
    with scraped(exporter):
        comes_up(exporter, "nvml")
        [first] = wait_for(lambda: children(exporter.pid))
        driver.set([Card()], hang=HANG)
        goes_down(exporter, "nvml", "did not answer within 1 s")
        exporter.expect("gputop_gpu_utilization_ratio", "gpu", {})
        wait_for(lambda: set(children(exporter.pid)) - {first}, what="a second child, which hangs too")
        assert exporter.get("/healthz").status_code == 200
        driver.set([Card(utilization=70)])
        exporter.expect("gputop_gpu_utilization_ratio", "gpu", {"0": 0.7})
    driver.set([Card()], hang=HANG)
    goes_down(exporter, "nvml", "did not answer")
    [hung] = wait_for(lambda: children(exporter.pid))
    assert exporter.stop(signal.SIGTERM) == 0
    wait_for(lambda: not Path(f"/proc/{hung}").exists())


def test_a_lost_gpu_garbage_a_reused_pid_and_a_new_mig_layout(api_server, tmp_path):
    a100 = Card(model="NVIDIA A100-SXM4-40GB", total_mib=40960, mig=[Instance(1, "3g.20gb", 19968)])
    with GpuNode(tmp_path, "gpu-1", api_server, cards=[Card(), Card(), a100]) as node:
        node.allocatable["nvidia.com/gpu"] = node.allocatable["nvidia.com/gpu"][:8]
        desk = node.run("vdi/desk", slices=[0], memory_mib=1000, sm=20)
        node.run("ml/train", card=1, slices=[0], memory_mib=2000, sm=50)
        node.run("ml/next")
        exporter = node.start()

        def memory(**mib):
            wanted = {pod: amount * MIB for pod, amount in mib.items()}
            exporter.expect("gputop_pod_gpu_memory_used_bytes", "pod", wanted)

        with scraped(exporter):
            memory(desk=1000, train=2000)

            node.cards[1].lost, desk.memory_mib = True, 1100
            node.apply()
            exporter.expect("gputop_gpu_up", "gpu", {"0": 1, "1": 0, "2": 1})
            memory(desk=1100)
            assert exporter.values("gputop_pod_gpu_slices", "pod") == {"desk": 1, "train": 1}
            node.cards[1].lost = False
            node.apply()
            memory(desk=1100, train=2000)

            garbage = [Process(0, sm=5), Process(4194305), Process(8, 10**9), Process(9, sm=4000, kinds=())]
            node.cards[0].processes, node.cards[0].used_mib, desk.memory_mib = [desk, *garbage], 1200, 1200
            node.apply()
            memory(desk=1200, train=2000)
            assert exporter.values("gputop_gpu_memory_used_bytes", "gpu")["0"] == 1200 * MIB
            assert exporter.values("gputop_pod_gpu_utilization_ratio", "pod")["desk"] < 0.21
            node.cards[0].processes, node.cards[0].used_mib = [desk], None

            node.proc.add(desk.pid, node.running["ml/next"][0])
            node.apply()
            memory(desk=0, next=1200, train=2000)

            exporter.expect("gputop_mig_info", "mig profile", {("1", "3g.20gb"): 1})
            a100.mig = [Instance(7, "1g.5gb", 4864), Instance(8, "1g.5gb", 4864, uuids=("MIG-new",))]
            node.run("ml/small", card=2, memory_mib=300, mig=8)
            node.holdings.append(holding("ml/small", "MIG-new", resource="nvidia.com/mig-1g.5gb"))
            node.apply()
            exporter.expect("gputop_mig_memory_used_bytes", "mig", {"7": 0, "8": 300 * MIB})
            wait_for(lambda: exporter.values("gputop_pod_gpu_slices", "pod", "mig").get(("small", "8")) == 1)
        assert logged(exporter, "nvml") == ["up"]
