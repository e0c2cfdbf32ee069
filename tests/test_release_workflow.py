"""The release workflow: its lint, and those of its shell steps that need neither GitHub nor a registry."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from gputop import __version__
from tests.chart.helm import OPERATOR_KINDS, render
from tests.lab.exporter import BIN
from tests.lab.tools import tool

ROOT = Path(__file__).parents[1]
FILE = ROOT / ".github/workflows/release.yml"
WORKFLOW = yaml.safe_load(FILE.read_text())
JOBS = WORKFLOW["jobs"]
STEPS = [step for job in JOBS.values() for step in job["steps"]]
VERSIONED = ("gputop/__init__.py", "exporter/chart/Chart.yaml")


def run_step(step_id, folder, *programs, **env):
    """Run a step as the runner's `shell: bash` does. Return the finished process and the step's outputs."""
    (step,) = (step for step in STEPS if step.get("id") == step_id)
    outputs = folder / "outputs"
    outputs.write_text("")
    runner = {
        "PATH": os.pathsep.join([*(str(program.parent) for program in programs), os.environ["PATH"]]),
        "HOME": str(folder),
        "KUBECONFIG": os.devnull,
        "GITHUB_OUTPUT": str(outputs),
        "GITHUB_REF_NAME": f"v{__version__}",
        "GITHUB_REPOSITORY": "Acme-Corp/GPUtop",
        "GITHUB_SERVER_URL": "https://git.example",
    }
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    done = subprocess.run(
        command, cwd=folder, env=WORKFLOW["env"] | runner | env, capture_output=True, text=True
    )
    return done, dict(line.split("=", 1) for line in outputs.read_text().splitlines())


@pytest.fixture
def checkout(tmp_path):
    for name in VERSIONED:
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def test_actionlint_and_shellcheck_accept_it():
    actionlint = tool("actionlint")

    def lint(text):
        command = [actionlint, f"-shellcheck={actionlint.with_name('shellcheck')}", "-"]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    done = lint(FILE.read_text())
    assert done.returncode == 0, done.stdout + done.stderr
    # actionlint says nothing when it cannot find shellcheck.
    assert "SC2086" in lint(FILE.read_text().replace('"$GITHUB_OUTPUT"', "$GITHUB_OUTPUT")).stdout


def test_no_expression_is_pasted_into_a_script_and_every_action_is_pinned():
    assert [step["run"] for step in STEPS if "${{" in step.get("run", "")] == []
    assert [s["uses"] for s in STEPS if "uses" in s and not re.search("@[0-9a-f]{40}$", s["uses"])] == []


def test_a_job_that_may_write_runs_after_the_tests_and_has_no_checkout():
    def earlier(name):
        needs = JOBS[name].get("needs", [])
        return {
            one for need in ([needs] if isinstance(needs, str) else needs) for one in (need, *earlier(need))
        }

    writers = [name for name, job in JOBS.items() if "write" in job["permissions"].values()]
    assert writers
    for name in writers:
        assert {"run": ".ci/run"} in [step for job in earlier(name) for step in JOBS[job]["steps"]]
        assert not any("checkout" in step.get("uses", "") for step in JOBS[name]["steps"])


def test_the_tag_of_this_version_is_accepted(checkout):
    done, outputs = run_step("version", checkout)
    assert (done.returncode, outputs) == (0, {"version": __version__}), done.stdout


@pytest.mark.parametrize("tag", ["v", f"v{__version__}.1", f"v{__version__[:-2]}", "v*"])
def test_another_tag_is_refused(tag, checkout):
    done, outputs = run_step("version", checkout, GITHUB_REF_NAME=tag)
    assert (done.returncode, outputs) == (1, {})
    assert f"The tag is {tag}, but __version__ in gputop/__init__.py is {__version__}." in done.stdout


@pytest.mark.parametrize("key", ["version", "appVersion"])
def test_a_chart_of_another_version_is_refused(key, checkout):
    chart = checkout / "exporter/chart/Chart.yaml"
    chart.write_text(re.sub(rf"(?m)^{key}: .*", f"{key}: 0.0.1", chart.read_text()))
    done, outputs = run_step("version", checkout)
    assert (done.returncode, outputs) == (1, {})
    assert f"but {key} in exporter/chart/Chart.yaml is 0.0.1." in done.stdout


def test_the_packaged_chart_names_the_published_image_and_the_runbooks_at_the_tag(tmp_path):
    _, outputs = run_step("image", tmp_path)
    done, _ = run_step("chart", tmp_path, BIN / "gputop", tool("helm"), IMAGE=outputs["image"])
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "bundle/image/Dockerfile").is_file()

    objects = render(*OPERATOR_KINDS, chart=tmp_path / f"bundle/gputop-{__version__}.tgz")
    pods = [obj["spec"]["template"]["spec"] for obj in objects.values() if "template" in obj.get("spec", {})]
    assert {container["image"] for pod in pods for container in pod["containers"]} == {
        f"ghcr.io/acme-corp/gputop:{__version__}"
    }
    rules = [rule for group in objects["PrometheusRule/rules"]["spec"]["groups"] for rule in group["rules"]]
    assert {rule["annotations"]["runbook_url"].partition("#")[0] for rule in rules if "alert" in rule} == {
        f"https://git.example/Acme-Corp/GPUtop/blob/v{__version__}/docs/runbooks.md"
    }
