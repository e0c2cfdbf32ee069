import pytest

from gputop.model import hardware


@pytest.mark.parametrize(
    ("model", "short", "encoder", "geforce", "replicas"),
    [
        ("NVIDIA A10", "A10", True, False, (8, 8)),
        ("NVIDIA-A10-SHARED", "A10", True, False, (8, 8)),
        ("NVIDIA A10G", "A10G", True, False, None),
        ("NVIDIA_A10-12Q", "A10", True, False, (8, 8)),
        ("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED", "A100", False, False, None),
        ("NVIDIA H100 80GB HBM3", "H100", False, False, None),
        ("NVIDIA H200 NVL", "H200", False, False, None),
        ("NVIDIA GeForce RTX 4090", "RTX 4090", True, True, (8, 12)),
        ("NVIDIA-GeForce-RTX-4080-SUPER", "RTX 4080 SUPER", True, True, None),
        ("NVIDIA RTX 4000 SFF Ada Generation", "RTX 4000 SFF Ada", True, False, None),
        ("NVIDIA RTX A1000", "RTX A1000", True, False, None),
        ("Tesla T4", "T4", True, False, (4, 6)),
        ("NVIDIA Z9", "Z9", None, False, None),
        ("NVIDIA", "NVIDIA", None, False, None),
        ("", "", None, False, None),
    ],
)
def test_a_model_name_from_the_driver_or_a_label_gives_the_same_facts(
    model, short, encoder, geforce, replicas
):
    assert hardware.short_model(model) == short
    assert hardware.has_encoder(model) is encoder
    assert hardware.is_geforce(model) is geforce
    assert hardware.replica_guideline(model) == replicas


def test_a_pattern_matches_whole_words_in_a_row():
    assert hardware.model_matches("rtx-4090", "NVIDIA GeForce RTX 4090")
    assert not any(
        hardware.model_matches(pattern, "NVIDIA A100 80GB") for pattern in ("A10", "NVIDIA 80GB", "")
    )


@pytest.mark.parametrize(
    ("driver", "cap"),
    [
        ("470.256.02", 3),
        ("535.54.03", 5),
        ("550.90", 8),
        ("580", 8),
        ("595.80", 12),
        ("", None),
        ("n/a", None),
    ],
)
def test_the_session_cap_depends_on_the_driver_version(driver, cap):
    assert hardware.nvenc_session_cap(driver) == cap
