import json

import pytest
import yaml

from gputop.deviceplugin.check_file import check_text
from gputop.deviceplugin.profile import load_profile
from gputop.util.errors import InputError
from tests.advice.objects import GPU, config_map, invoke, policy, sharing
from tests.cases import CASES


def case(name):
    done = invoke("doctor", "--plugin-config", CASES / "plugin-config" / f"{name}.yaml", "-o", "json")
    findings = json.loads(done.stdout)["findings"]
    return done.exit_code, [
        (finding["severity"], finding["subject"], finding["message"], finding["fix"]) for finding in findings
    ]


def brief(findings, severity):
    return [
        (subject, message.split(") ")[0] + ")")
        for level, subject, message, _ in findings
        if level == severity
    ]


def test_one_replica_makes_the_plugin_exit():
    code, findings = case("replicas-one")
    assert (code, brief(findings, "error")) == (
        1,
        [
            ("profile exclusive", "sharing.timeSlicing.resources[0].replicas (line 20)"),
            ("profile mps-solo", "sharing.mps.resources[0].replicas (line 27)"),
        ],
    )
    assert "remove the `sharing` block" in findings[0][3]
    assert findings[2][1:3] == ("profile default", f"The plugin loads it: time-slicing, {GPU} × 4.")


def test_keys_that_pick_or_rename_gpus_are_ignored():
    code, findings = case("per-gpu-devices-ignored")
    assert (code, brief(findings, "warning")) == (
        0,
        [
            ("profile default", "sharing.timeSlicing.resources[0].rename (line 13)"),
            ("profile default", "sharing.timeSlicing.resources[0].devices (line 14)"),
            ("profile by-id", "sharing.timeSlicing.resources[0].id (line 23)"),
        ],
    )


def test_valid_profiles_raise_no_alarm_and_are_told_what_selects_them():
    code, findings = case("valid-but-never-selected")
    assert (code, {finding[0] for finding in findings}) == (0, {"info"})
    assert [finding[2][-6:] for finding in findings[:3]] == ["u × 4.", "u × 8.", "aring."]
    assert "config manager fails" in findings[3][2]


def test_mps_refuses_many_slices_and_wins_over_time_slicing():
    code, findings = case("mps-rejects-multi")
    assert (code, brief(findings, "warning")) == (0, [("profile both", "sharing.timeSlicing (line 21)")])
    assert all(f"mps, {GPU} × 8; requests above 1 are refused" in finding[2] for finding in findings[1:])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("version: v2", "version (line 1)"),
        ("version: 1", "version (line 1)"),
        ("- version: v1", "The config (line 1) is a list"),
        ("version: v1\n\tsharing: {}", "line 2"),
        (sharing('"4"'), "replicas (line 6) is '4'"),
        (sharing(2.5), "replicas (line 6)"),
        (sharing(""), "replicas (line 6) is empty"),
        (sharing("true"), "replicas (line 6)"),
        (sharing(49, "mps"), "at most 48"),
        (sharing(4).replace("replicas", "Replicas"), "has no `replicas`"),
        (sharing(4).replace("resources", "Resources"), "has no `resources`"),
        (sharing(4).replace("- name", "  name"), "resources (line 4) is a mapping"),
        (sharing(4).replace(GPU, "nvidia.com/GPU"), "name (line 5)"),
        (sharing(4).replace(GPU, "amd.com/gpu"), "name (line 5)"),
        (sharing(4) + "      devices: some", "devices (line 7)"),
        (sharing(4) + "      devices: [first]", "devices (line 7)"),
        (sharing(4, more='renameByDefault: "true"\n'), "renameByDefault (line 4)"),
        (sharing(4, "mps") + "flags: {migStrategy: mixed}", "migStrategy (line 7)"),
        ("sharing:\n  timeSlicing:", "timeSlicing (line 2) is empty"),
        ("sharing:\n  timeSlicing:\n    resources: []", "resources (line 3) is empty"),
        ("flags:\n  migStrategy: Single", "migStrategy (line 2)"),
        ("flags:\n  plugin:\n    deviceListStrategy: [envvar, cdi]", "deviceListStrategy (line 3)"),
    ],
)
def test_it_is_an_error_where_the_plugin_exits(text, expected):
    [message] = [
        finding.message for finding in check_text(text, "config.yaml") if finding.severity == "error"
    ]
    assert expected in message


@pytest.mark.parametrize(
    ("text", "expected", "fix", "replicas"),
    [
        (sharing(4).replace("timeSlicing", "time-slicing"), "shares nothing", "sharing.timeSlicing", {}),
        (sharing(4).replace("sharing", "shareing"), "shareing (line 2) is ignored", "'sharing'", {}),
        ("timeSlicing:\n  resources: []", "timeSlicing (line 1) is ignored", "Move it to sharing", {}),
        ("version: v1\nsharing:\n  mps:", "sharing (line 2) is present", "sharing.timeSlicing", {}),
        (sharing(4).replace(GPU, GPU + ".shared"), "shares nothing", f"Write {GPU}", {}),
        (sharing(4, more="renamebydefault: true\n"), "renamebydefault (line 4)", "case-sensitive", {GPU: 4}),
        (sharing(4) + "      replicas: 6", "(line 6) is ignored: line 7", "Remove one", {GPU: 6}),
        (sharing(4) + "---\nversion: v9", "second document", "Join", {GPU: 4}),
        (
            sharing(4) + "resources: {gpus: [{pattern: '*', name: t4}]}",
            "resources (line 7)",
            "Remove",
            {GPU: 4},
        ),
    ],
)
def test_it_is_a_warning_where_a_key_is_ignored_or_nothing_is_shared(text, expected, fix, replicas):
    profile = load_profile(text, "p", 1)
    assert (profile.loads, profile.replicas) == (True, replicas)
    assert any(expected in finding.message and fix in finding.fix for finding in profile.findings), (
        profile.findings
    )


@pytest.mark.parametrize(
    "text",
    [
        sharing(4)
        .replace("timeSlicing", "TIMESLICING")
        .replace("sharing", "Sharing")
        .replace("version", "Version"),
        sharing(4).replace("version: v1\n", "").replace(GPU, "gpu"),
        sharing("4.0", more="renameByDefault: n\n") + "      devices: all",
        sharing(4)
        + "flags: {MIGSTRATEGY: none, gfd: {sleepInterval: 1m30s}, plugin: {deviceListStrategy: envvar}}",
        json.dumps(yaml.safe_load(sharing(4))),
        "sharing: {timeSlicing: {resources: [{<<: {name: gpu, replicas: 2}, replicas: 4}]}}",
    ],
)
def test_a_config_that_the_plugin_accepts_has_no_findings(text):
    profile = load_profile(text, "p", 1)
    assert (profile.findings, profile.replicas) == ([], {GPU: 4})


def test_line_numbers_count_from_the_profile_if_it_is_on_one_line_of_the_file():
    [finding] = check_text(json.dumps(config_map({"default": sharing(1)})), "map.json")
    assert "(line 6 of the profile)" in finding.message


def test_a_profile_that_is_not_a_string_cannot_be_applied():
    [finding] = check_text(yaml.safe_dump(config_map({"default": yaml.safe_load(sharing(4))})), "map.yaml")
    assert (finding.severity, "default: |-" in finding.fix) == ("error", True)


@pytest.mark.parametrize(("default", "severity"), [("", "warning"), ("other", "error"), ("any", "info")])
def test_a_cluster_policy_in_the_file_must_select_a_profile(default, severity):
    text = yaml.safe_dump_all([config_map({"any": sharing(8)}), policy(name="sharing", default=default)])
    assert check_text(text, "both.yaml")[-1].severity == severity


def test_other_config_maps_in_the_file_are_skipped():
    others = config_map({"ca.crt": "-----BEGIN"}, "root-ca"), config_map({}, "empty")
    found = check_text(yaml.safe_dump_all([*others, config_map({"default": sharing(4)})]), "all.yaml")
    assert [(finding.severity, finding.skipped) for finding in found] == [
        ("info", True),
        ("info", True),
        ("info", False),
    ]


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        (f"```yaml\n{sharing(4)}```", "lines with ```"),
        (sharing(4).replace("  ", "\t"), "not with tabs"),
        (sharing(4).replace(": ", ":\xa0", 1), "no-break"),
        (sharing(4).replace("- ", "– "), "plain hyphen"),
    ],
)
def test_stray_characters_from_pasting_are_identified(text, fix):
    [finding] = check_text(text, "config.yaml")
    assert (finding.severity, fix in finding.fix) == ("error", True)


def test_helm_values_are_read_from_standard_input_in_any_encoding():
    values = yaml.safe_dump({"config": {"map": {"default": sharing(1)}}}).replace("\n", "\r\n")
    done = invoke("doctor", "--plugin-config", "-", input=values.encode("utf-16"))
    assert (done.exit_code, done.stdout.splitlines()[0]) == (1, "error: profile default")


def test_another_kind_or_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="has kind 'Pod', not 'ConfigMap'"):
        check_text("kind: Pod", "pod.yaml")
    with pytest.raises(InputError, match="cannot be read"):
        invoke("doctor", "--plugin-config", tmp_path / "none.yaml")
