import numpy as np
import pytest
import torch
from fixtures import get_test_frame
from torchvision.models import get_model, get_model_weights

from pan_ros import PanError, Perception
from pan_ros.storage import BUNDLED_MODELS_DIRECTORY
from pan_ros.tasks import load_task

NAME = "deeplabv3_mobilenet_v3_large"


def create_random_deeplab(classes):
    torch.manual_seed(0)
    model = get_model(NAME, weights=None, weights_backbone=None, num_classes=classes, aux_loss=True)
    for norm in model.modules():  # Untrained statistics would flatten the output to one class.
        norm.momentum = 1.0
    model(torch.randn(2, 3, 96, 96))
    return model.eval()


def test_the_bundled_segmenter_is_small_and_states_its_terms(caplog):
    assert load_task("segmenter", "deeplab-camvid").class_names[3] == "road"
    assert "non-commercial" in caplog.text
    assert (BUNDLED_MODELS_DIRECTORY / "deeplab-camvid.safetensors").stat().st_size < 12e6


def test_a_users_deeplabv3_gives_torchvisions_mask_with_its_own_names(tmp_path):
    model = create_random_deeplab(3)
    torch.save({"model": model.state_dict()}, tmp_path / "mine.pth")
    with pytest.raises(PanError, match=r"3 classes and 0 class names.*mine\.txt"):
        load_task("segmenter", str(tmp_path / "mine.pth"))
    (tmp_path / "mine.txt").write_bytes(b"\xef\xbb\xbffloor\r\nwall\r\n\r\nopen door\r\n")
    perception = Perception(segmenter=tmp_path / "mine.pth", image_size=320, adaptation="off", device="cpu")
    frame = get_test_frame()[::2, ::2]
    expected = model(perception.tasks["segmenter"].network.normalize_images(torch.tensor(frame[None])))[
        "out"
    ][0].argmax(0)
    assert perception.tasks["segmenter"].class_names == ["floor", "wall", "open door"]
    assert len(expected.unique()) > 1 and np.mean(perception(frame).mask == expected.numpy()) > 0.97


def test_a_model_with_one_logit_marks_the_pixels_where_it_is_positive(tmp_path):
    model, frame = create_random_deeplab(1), get_test_frame()[::2, ::2]
    image = load_task("segmenter", "deeplab-camvid").network.normalize_images(torch.tensor(frame[None]))
    model.classifier[4].bias.data -= model(image)["out"].median()
    torch.save(model.state_dict(), tmp_path / "crack.pth")
    (tmp_path / "crack.txt").write_text("crack", "utf-16")
    with pytest.raises(PanError, match=r"crack\.txt is not UTF-8"):
        load_task("segmenter", str(tmp_path / "crack.pth"))
    (tmp_path / "crack.txt").write_text("crack")
    perception = Perception(
        segmenter=tmp_path / "crack.pth", image_size=320, adaptation="off", device="reference"
    )
    assert perception.tasks["segmenter"].class_names == ["background", "crack"]
    assert np.mean(perception(frame).mask == (model(image)["out"][0, 0] > 0).numpy()) > 0.97


def test_torchvisions_models_load_by_name_from_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    cached = tmp_path / "hub/checkpoints" / get_model_weights(NAME).DEFAULT.url.rpartition("/")[2]
    torch.save(create_random_deeplab(21).state_dict(), cached)
    assert load_task("segmenter", NAME).class_names[15] == "person"
