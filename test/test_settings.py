from dataclasses import fields
from pathlib import Path

import pytest
import yaml
from fixtures import ROOT

from pan_ros import PanError
from pan_ros.ros.settings import CameraSettings, NodeSettings, ReplaySettings
from pan_ros.settings import Settings, SettingsKeywords, coerce_value

SETTINGS = {
    d.name: d for group in (Settings, NodeSettings, CameraSettings, ReplaySettings) for d in fields(group)
}


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("adaptation", False, "off"),
        ("confidence", 1, 1.0),
        ("image_size", "320", 320),
        ("detector", Path("a.pt"), "a.pt"),
        ("classes", ["car", "traffic light"], "car,traffic light"),
        ("image_topics", "/camera", ("/camera",)),
        ("image_topics", "['/a', '/b']", ("/a", "/b")),
        ("camera_names", [""], ()),
        ("tracking", "True", True),
    ],
)
def test_a_value_is_coerced_to_its_settings_type(name, given, expected):
    assert coerce_value(SETTINGS[name], given) == expected


@pytest.mark.parametrize(
    "given",
    [
        {"adaptation": "on"},
        {"confidence": float("nan")},
        {"confidence": "high"},
        {"image_size": 320.5},
        {"image_size": 8},
        {"device": "tpu"},
    ],
)
def test_a_bad_value_is_refused_by_name(given):
    with pytest.raises(PanError, match=next(iter(given))):
        Settings(**given)


@pytest.mark.parametrize("names", [(), ("a",), ("a", "a"), ("a", "b-c")])
def test_several_cameras_need_usable_names(names):
    with pytest.raises(PanError, match="camera"):
        NodeSettings(("x", "y"), names)


def test_the_typed_keywords_are_the_fields_of_settings():
    assert set(SettingsKeywords.__annotations__) == {setting.name for setting in fields(Settings)}


def test_only_the_named_models_run():
    assert Settings().models == {"detector": "yolov8n"}
    assert Settings(segmenter="deeplab-camvid").models == {"segmenter": "deeplab-camvid"}


def test_the_parameter_file_holds_the_defaults():
    for name, value in yaml.safe_load((ROOT / "config/pan.yaml").read_text())["/**"][
        "ros__parameters"
    ].items():
        assert coerce_value(SETTINGS[name], value) == SETTINGS[name].default


def test_the_docs_carry_each_declaration():
    """To fix this, paste the row that the failure shows."""
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for name, setting in SETTINGS.items():
        value = list(setting.default) if isinstance(setting.default, tuple) else setting.default
        default = "`" + yaml.safe_dump([value], default_flow_style=True).strip()[1:-1] + "`"
        assert f"| `{name}` | {default} | {setting.metadata['doc']} |" in docs
