"""Image references, values files, and which of a release's values are the user's."""

import pytest

from gputop.install.values import image_values, own_values, read_values
from gputop.util.errors import InputError

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("reference", "image"),
    [
        ("exporter", {"repository": "exporter", "tag": "latest"}),
        ("localhost:5000/exporter", {"repository": "localhost:5000/exporter", "tag": "latest"}),
        (" ghcr.io/a/b_c:1.10\n", {"repository": "ghcr.io/a/b_c", "tag": "1.10"}),
        (f"a.io/b:v1@{DIGEST}", {"repository": "a.io/b", "tag": "v1", "digest": DIGEST}),
        (f"[fd00::1]:5000/b@{DIGEST}", {"repository": "[fd00::1]:5000/b", "tag": "latest", "digest": DIGEST}),
    ],
)
def test_an_image_reference_is_split_as_a_registry_would(reference, image):
    assert image_values(reference) == {"image": image}


@pytest.mark.parametrize(
    "reference",
    ["", "IMAGE", "https://a.io/b", "a.io/Owner/b:1", "a:b:c", "a b", "a@sha256:12", "a" * 599 + "!"],
)
def test_what_is_no_image_reference_is_refused(reference):
    with pytest.raises(InputError, match="is not an image reference"):
        image_values(reference)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_values_file_is_read_as_helm_reads_it_however_it_was_saved(tmp_path, encoding):
    text = "---\r\nsettings: {xids: {109: warning}}\r\n---\r\nsettings: {since: 2026-01-01}\r\nport: ~\r\n"
    (file := tmp_path / "values.yaml").write_bytes(text.encode(encoding))
    assert read_values(file) == {
        "settings": {"xids": {"109": "warning"}, "since": "2026-01-01"},
    }


def test_the_heading_of_helm_get_values_is_not_a_value(tmp_path):
    (file := tmp_path / "values.yaml").write_text("USER-SUPPLIED VALUES:\nport: 1\n")
    assert read_values(file) == {"port": 1}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("- a", "not a mapping"),
        ("node:\n\tmig: true", "line 2"),
        ("node: {mig: true}\nnode: {cdi: true}", "appears twice"),
        ("~: 1", "not text"),
        ("a: " + "b" * (1 << 20), "larger than the limit"),
    ],
    ids=["list", "tab", "repeated key", "null key", "too large"],
)
def test_a_wrong_values_file_is_refused_with_the_cause(tmp_path, text, said):
    (file := tmp_path / "values.yaml").write_text(text)
    with pytest.raises(InputError, match=said):
        read_values(file)


def test_a_chosen_value_is_the_users_once_they_have_changed_it():
    chosen = {"node": {"cdi": True, "runtimeClassName": ""}, "alerts": {"labels": {"release": "a"}}}
    stored = {
        "node": {"cdi": True, "runtimeClassName": "x"},
        "alerts": {"labels": {"release": "a"}},
        "port": 1,
    }
    assert own_values(stored | {"chosenByInstall": chosen}) == {"node": {"runtimeClassName": "x"}, "port": 1}
    assert own_values(stored) == stored
