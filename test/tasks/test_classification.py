import numpy as np
import pytest
import timm
import torch
from fixtures import RESNET, get_test_frame
from PIL import Image
from timm.models._hub import save_for_hf
from torchvision.models import ResNet18_Weights

from pan_ros import PanError, Perception
from pan_ros.tasks import load_task


@pytest.mark.parametrize("name", [RESNET, "timm/mobilenetv2_100.ra_in1k"])
def test_off_matches_timm_with_the_models_own_preprocessing(name):
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    perception = Perception(classifier=name, adaptation="off", device="reference")
    for frame in (get_test_frame(), get_test_frame()[:, 100:401]):
        expected = model(transform(Image.fromarray(frame))[None])[0].softmax(0).detach()
        actual = perception(frame).classification
        np.testing.assert_allclose(actual.score, expected[actual.class_id], atol=1e-4)
    assert len(set(actual.class_names)) == 1000


def test_a_model_that_squashes_its_input_gets_timms_pixels(tmp_path):
    model = timm.create_model("test_resnet", pretrained_cfg_overlay={"crop_mode": "squash"})
    save_for_hf(model, tmp_path, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model), normalize=False)
    expected = transform(Image.fromarray(get_test_frame())).permute(1, 2, 0)
    assert np.array_equal(
        load_task("classifier", str(tmp_path)).preprocess([get_test_frame()])[0][0], expected
    )


def test_torchvisions_models_load_by_name_from_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    weights = load_task("classifier", RESNET).network.model.state_dict()
    torch.save(weights, tmp_path / "hub/checkpoints" / ResNet18_Weights.DEFAULT.url.rpartition("/")[2])
    reference, perception = (
        Perception(classifier=name, device="reference") for name in (RESNET, "torchvision/resnet18")
    )
    frame = get_test_frame("contrast")  # The same weights find the same codebook.
    np.testing.assert_allclose(
        perception(frame).classification.score, reference(frame).classification.score, atol=1e-4
    )


def test_a_model_without_batchnorm_is_refused(tmp_path):
    save_for_hf(timm.create_model("test_vit"), tmp_path, safe_serialization=True)
    with pytest.raises(PanError, match="no BatchNorm layers"):
        Perception(classifier=tmp_path, device="reference")
