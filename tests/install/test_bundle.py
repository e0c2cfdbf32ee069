"""`gputop bundle`, and the image's build context that it writes."""

import subprocess
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.chart.helm import OPERATOR_KINDS, ROOT, render
from tests.lab.exporter import GpuNode, values
from tests.lab.in_process import run_here
from tests.lab.tools import skip_if_quick


@pytest.fixture
def bundle(tmp_path):
    assert run_here("gputop", "bundle", tmp_path / "new/my bundle").returncode == 0
    return tmp_path / "new/my bundle"


def test_it_has_each_part_as_the_repository_has_it_and_its_chart_stands_alone(bundle):
    copies = {"manifests": "exporter/manifests", "alerts": "alerts", "dashboards": "grafana/dashboards"}
    assert {path.name for path in bundle.iterdir()} == {*copies, "chart", "image", "runbooks.md"}
    for copy, source in (copies | {"runbooks.md": "docs/runbooks.md"}).items():
        assert subprocess.run(["diff", "-r", bundle / copy, ROOT / source]).returncode == 0
    assert not [path for path in bundle.rglob("*") if path.is_symlink()]
    assert render(*OPERATOR_KINDS, chart=bundle / "chart") == render(*OPERATOR_KINDS)


def test_it_replaces_nothing_unless_forced_and_then_only_its_own_parts(bundle):
    for name in ("chart/values.yaml", "chart/templates/old.yaml", "notes.txt"):
        (bundle / name).write_text("mine")
    again = run_here("gputop", "bundle", bundle)
    assert (again.returncode, "--force" in again.stderr) == (1, True)
    assert (bundle / "chart/values.yaml").read_text() == "mine"

    assert run_here("gputop", "bundle", bundle, "--force").returncode == 0
    assert [path.name for path in bundle.rglob("*.*") if path.read_bytes() == b"mine"] == ["notes.txt"]


def test_force_does_not_replace_what_was_never_a_bundle(tmp_path):
    (tmp_path / "manifests").mkdir()
    (tmp_path / "manifests/prod.yaml").touch()
    done = run_here("gputop", "bundle", tmp_path, "--force")
    assert (done.returncode, "--force" in done.stderr) == (1, False)
    assert (tmp_path / "manifests/prod.yaml").exists()


def test_it_does_not_write_over_its_own_sources(tmp_path):
    (tmp_path / "alerts").symlink_to(ROOT / "alerts")
    done = run_here("gputop", "bundle", tmp_path, "--force")
    assert (done.returncode, "gputop's own sources" in done.stderr) == (1, True)


def test_a_folder_that_cannot_be_made_is_an_error_with_the_cause(tmp_path):
    (tmp_path / "file").touch()
    done = run_here("gputop", "bundle", tmp_path / "file/bundle")
    assert (done.returncode, "Not a directory" in done.stderr) == (1, True)


def needed_by(lines, extras=("",)):
    for requirement in map(Requirement, lines):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            yield (found := distribution(requirement.name))
            yield from needed_by(found.requires or (), ("", *requirement.extras))


@pytest.fixture
def in_image(bundle, tmp_path):
    """Run a script of the image, with a Python that has the context's code and requirements and no more."""
    skip_if_quick("a virtual environment")
    home, context = tmp_path / "venv", bundle / "image"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    (site,) = home.glob("lib/*/site-packages")
    lines = [
        line for line in (context / "exporter/requirements.txt").read_text().splitlines() if line[0] != "#"
    ]
    for name in {file.parts[0] for found in needed_by(lines) for file in found.files} - {"..", "__pycache__"}:
        (site / name).symlink_to(Path(sysconfig.get_path("purelib"), name))
    (site / "context.pth").write_text(f"{context}\n{context / 'exporter'}\n")

    def run(module, *arguments, env=None):
        command = [home / "bin/python", "-c", f"from {module} import main; main()", *map(str, arguments)]
        return subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)

    return run


def test_the_images_code_and_requirements_run_both_exporters_and_an_action(in_image, api_server, tmp_path):
    cluster = ["--kubeconfig", api_server.kubeconfig]
    with GpuNode(tmp_path, "gpu-1", api_server) as node:
        node.run("vdi/desk-0", slices=[0], memory_mib=1)
        flags = [
            "--node-name=gpu-1",
            "--proc-root",
            node.proc.root,
            "--pod-resources",
            node.kubelet.socket_path,
        ]
        page = in_image("gputop_exporter.main", "--once", *cluster, *flags, env=node.driver.env).stdout
    assert values(page, "gputop_pod_gpu_memory_used_bytes", "pod") == {"desk-0": 2**20}
    page = in_image("gputop_exporter.main", "--once", "--role=cluster", *cluster).stdout
    assert values(page, "gputop_node_slices_requested", "node") == {"gpu-1": 1}
    assert in_image("gputop.cli.main", "cordon", "gpu-1", "--yes", *cluster).returncode == 0
    assert api_server.node("gpu-1")["spec"]["unschedulable"]


@pytest.mark.parametrize("words", [["status", "--prometheus=http://127.0.0.1:1"], ["bundle", "x"]])
def test_what_the_image_leaves_out_is_an_error_that_says_so(in_image, words):
    done = in_image("gputop.cli.main", *words)
    assert (done.returncode, done.stderr.count("\n"), "with pip or pipx" in done.stderr) == (1, 1, True)
