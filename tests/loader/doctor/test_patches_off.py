import pytest

from opfactory.ds_prebuilt_ops import doctor


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("", []),
        ("torch_compile,autotune", [("note", "autotune, torch_compile")]),
        ("builders", [("problem", "DeepSpeed compiles its ops")]),
        ("autotune,autotuen", [("problem", "autotuen, which is no patch"), ("note", "autotune")]),
    ],
)
def test_doctor_tells_which_patches_are_off(monkeypatch, setting, expected):
    monkeypatch.setenv("DS_PREBUILT_OPS_PATCHES_OFF", setting)
    found = [finding for finding in doctor.examine() if finding.topic == "patches"]
    assert [finding.level for finding in found] == [level for level, _ in expected]
    for finding, (_, ending) in zip(found, expected, strict=True):
        assert finding.text.endswith(ending)
