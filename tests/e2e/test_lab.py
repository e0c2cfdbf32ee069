"""The lab itself works: real pods run on its node, and the exporter finds the simulated driver there."""

import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.lab.processes import wait_for

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(1800)]


def test_the_exporter_on_the_real_node_reports_the_vram_of_a_pod_with_a_slice(lab, builder, tmp_path):
    bundle = tmp_path / "bundle"
    subprocess.run([Path(sys.executable).with_name("gputop"), "bundle", bundle], check=True)
    lab.node.load_image(builder.build(bundle / "image"), "localhost/gputop-exporter:smoke")
    lab.node.label({"nvidia.com/gpu.present": "true"})
    lab.add_runtime_class()
    lab.run_pod("train", "team")
    lab.use_vram({"team/train": 2048})

    flags = ("--namespace=gputop", "--create-namespace", "--wait")
    lab.helm("install", "gputop", bundle / "chart", *flags, values={"image": {"tag": "smoke"}})
    (exporter,) = wait_for(lambda: lab.cluster.pods("gputop.io/exporter=node"))
    proxy = f"/api/v1/namespaces/gputop/pods/{exporter['metadata']['name']}:9450/proxy"

    def vram():
        families = text_string_to_metric_families(lab.cluster.kubectl("get", "--raw", f"{proxy}/metrics"))
        return {
            (sample.labels["namespace"], sample.labels["pod"], sample.labels["uuid"]): sample.value
            for family in families
            if family.name == "gputop_pod_gpu_memory_used_bytes"
            for sample in family.samples
        }

    assert wait_for(vram) == {("team", "train", lab.gpu_of("train", "team")): 2048 * 2**20}
