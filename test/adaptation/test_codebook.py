import pytest
import torch
from fixtures import RESNET, YOLOV8N, TinyNetwork

from pan_ros import ConfigurationError, FileFormatError, Perception, storage
from pan_ros.adaptation.batchnorm import compute_fingerprint, find_batchnorm_layers
from pan_ros.adaptation.codebook import KNOT_COUNT, BatchNormSet, Codebook
from pan_ros.adaptation.codebook_store import load_codebook
from pan_ros.conditions import CORRUPTIONS
from pan_ros.tasks import load_task

LAYERS = find_batchnorm_layers(TinyNetwork())
VALUES = {"body.4": torch.rand(KNOT_COUNT, 4, 6)}


@pytest.mark.parametrize(
    ("task_type", "model"), [("detector", YOLOV8N), ("segmenter", "deeplab-camvid"), ("classifier", RESNET)]
)
def test_a_bundled_codebook_is_found_by_its_models_weights(task_type, model):
    network = load_task(task_type, model).network
    codebook = load_codebook(network, compute_fingerprint(network))
    assert set(codebook.sets) == set(CORRUPTIONS)
    assert codebook.input_ranges


def test_a_saved_codebook_loads_with_each_sets_input_size_and_origin(tmp_path):
    sets = {"fog": BatchNormSet(VALUES, 320, "a bag", {0.5: [1.0, 0.5, 0.25]}, 0.5), "dark": BatchNormSet({})}
    Codebook("tiny", "f" * 64, sets, {"body.3": torch.ones(3, 4)}).save(tmp_path / "codebook")
    codebook = Codebook.load(tmp_path / "codebook", LAYERS)
    fog = codebook.sets["fog"]
    assert (fog.image_size, fog.origin, fog.size_strengths) == (320, "a bag", {0.5: [1.0, 0.5, 0.25]})
    torch.testing.assert_close((fog.layers, codebook.sets["dark"].layers), (VALUES, {}))
    assert list(codebook.input_ranges) == ["body.3"]
    assert (fog.screen_margin, codebook.sets["dark"].screen_margin) == (0.5, 0)


def test_format_1_is_split_by_layer_in_execution_order(tmp_path, monkeypatch):
    monkeypatch.setitem(storage.FORMAT_VERSIONS, "codebook", 1)
    values = torch.rand(KNOT_COUNT, 4, 16)
    storage.write_tensors(tmp_path / "codebook", "codebook", {"fog": values}, model="tiny", fingerprint="")
    expected = dict(zip(("body.1", "body.4", "body.6"), values.split([4, 6, 6], 2), strict=True))
    torch.testing.assert_close(Codebook.load(tmp_path / "codebook", LAYERS).sets["fog"].layers, expected)


@pytest.mark.parametrize(
    ("layer", "message"), [("body.1", r"has shape \(3, 4, 6\), expected \(3, 4, 4\)"), ("head", "matches no")]
)
def test_a_tensor_that_does_not_fit_the_model_is_named(tmp_path, layer, message):
    Codebook("tiny", "", {"fog": BatchNormSet({layer: VALUES["body.4"]})}).save(tmp_path / "codebook")
    with pytest.raises(FileFormatError, match=f"'set/fog/{layer}' {message}"):
        Codebook.load(tmp_path / "codebook", LAYERS)


@pytest.mark.parametrize(
    ("image_size", "strength"), [(640, 1.0), (320, 0.5), (160, 0.25), (453, 0.75), (960, 1.2), (2000, 1.2)]
)
def test_a_sets_strength_follows_the_input_size(image_size, strength):
    batchnorm_set = BatchNormSet(VALUES, 640, size_strengths={0.5: [0.5] * 3, 1.5: [1.2] * 3})
    torch.testing.assert_close(
        batchnorm_set.get_values(image_size)["body.4"], strength * VALUES["body.4"], atol=1e-3, rtol=0
    )


def test_another_models_codebook_is_rejected(tmp_path):
    Codebook("other.pt", "0" * 64, {}).save(tmp_path / "codebook")
    with pytest.raises(ConfigurationError, match=r"other weights \(other.pt\)"):
        Perception(detector=YOLOV8N, codebook=tmp_path / "codebook", device="reference")


def test_the_log_names_the_codebook_that_was_loaded(caplog):
    with caplog.at_level("INFO", "pan_ros"):
        Perception(detector=YOLOV8N, device="reference")
    assert "yolov8n.codebook.safetensors" in caplog.text


def test_a_model_without_a_codebook_gets_one_warning(caplog):
    Perception(classifier="timm/mobilenetv2_100.ra_in1k", device="reference")
    assert caplog.text.count("pan calibrate") == 1
