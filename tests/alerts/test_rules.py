import re
import subprocess

import pytest
from click.testing import CliRunner

from gputop.cli.main import gputop
from tests.alerts.cases import CASES
from tests.alerts.days import DAYS
from tests.lab.tools import repeats, tool
from tools.generate.rule_tests import ALERTS, ALERTS_FOLDER, RULE_FILES, case_test, files, suite

PAGES = {
    name.removeprefix("Gputop") for name, rule in ALERTS.items() if rule["labels"]["severity"] == "critical"
}


def promtool(*args):
    done = subprocess.run([tool("promtool"), *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_rules():
    promtool("check", "rules", "--lint-fatal", *RULE_FILES)


def test_committed_unit_tests_are_current():
    assert all(path.read_text() == text for path, text in files().items()), "run `make generate`"


def test_every_alert_has_a_case_that_fires_and_one_that_does_not():
    assert {"Gputop" + case.alert for case in CASES} == set(ALERTS)
    assert all(" | " in case.series for case in CASES)


def test_each_alert_fires_in_one_cluster_and_not_in_its_twins_just_under_the_threshold():
    promtool("test", "rules", ALERTS_FOLDER / "tests/alerts.yml")


def test_a_busy_day_a_quiet_night_and_a_rolling_upgrade_page_nobody():
    assert not PAGES & {name for day in DAYS for name in day.fired}
    promtool("test", "rules", ALERTS_FOLDER / "tests/days.yml")


@pytest.mark.parametrize(
    "copies",
    repeats([[{"replica": "a"}, {"replica": "b"}], [{}]]),
    ids=lambda copies: f"{len(copies)} scrapers",
)
@pytest.mark.long
def test_each_alert_fires_once_and_alike_without_a_cluster_label(copies, tmp_path):
    tests = [case_test(case, clusters=False, copies=copies) for case in CASES]
    (tmp_path / "cases.yml").write_text(suite(tests, rules=str(ALERTS_FOLDER / "rules")))
    promtool("test", "rules", tmp_path / "cases.yml")


def test_only_hardware_faults_and_sessions_about_to_be_lost_page():
    hardware = {"GpuLost", "GpusMissing", "DriverDown", "XidHardware", "EccUncorrected", "RowRemapFailed"}
    assert hardware | {"RecoveryNeeded", "NodeNotReady", "VramFilling", "GuardBreakerOpen"} == PAGES


def test_every_summary_gives_the_value():
    assert [name for name, rule in ALERTS.items() if "$value" not in rule["annotations"]["summary"]] == []


def test_every_alert_has_a_runbook_entry_whose_commands_start_with_its_own():
    runbooks = (ALERTS_FOLDER.parent / "docs/runbooks.md").read_text()
    entries = dict(re.findall(r"^### (\w+)\n(.*?)(?=^##|\Z)", runbooks, re.MULTILINE | re.DOTALL))
    assert set(entries) == set(ALERTS)
    for name, entry in entries.items():
        command = next(case.command for case in CASES if "Gputop" + case.alert == name)
        general = command.replace("gpu-1", "NODE").replace("vdi/desk", "NAMESPACE/POD")
        assert general.startswith("gputop ")
        assert f"```sh\n{general}\n" in entry, name


@pytest.mark.parametrize("command", sorted({case.command for case in CASES}))
def test_the_command_line_knows_each_alerts_command_and_flags(command):
    result = CliRunner().invoke(gputop, [*command.split()[1:], "--help"])
    assert result.exit_code == 0, result.output
