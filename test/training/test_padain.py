import copy
import pickle

import pytest
import torch
from fixtures import YOLOV8N, get_test_crops, write_frames
from torch import nn

from pan_ros import PanError, add_padain, remove_padain
from pan_ros.tasks import load_task
from pan_ros.training import padain


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return torch.randn(6, 3, 12, 12) * (0.5 + torch.rand(6, 3, 1, 1)) + torch.randn(6, 3, 1, 1)


def compute_moments(x):
    return x.mean((2, 3)), x.std((2, 3), unbiased=False)


def find_style_indices(swapped, batch):
    distances = torch.cdist(compute_moments(swapped)[0], compute_moments(batch)[0])
    assert distances.amin(1).max() < 1e-2
    return distances.argmin(1).tolist()


def record_norm_inputs(model, batch):
    recorded = []
    hooks = [norm.register_forward_hook(lambda _, inputs, __: recorded.append(inputs[0])) for norm in model]
    model(batch)
    for hook in hooks:
        hook.remove()
    return recorded


def test_after_batchnorm_an_image_has_its_donors_statistics(batch):
    """The paper's Eq. 11 and 12: BatchNorm rescales the swap, and does not undo it."""
    norm = nn.BatchNorm2d(3)
    norm.weight.data, norm.bias.data = torch.tensor([0.5, 1, 2]), torch.tensor([-1.0, 0, 1])
    model = nn.Sequential(norm)
    add_padain(model, p=1)
    torch.manual_seed(1)
    order = find_style_indices(record_norm_inputs(model, batch)[0], batch)
    torch.manual_seed(1)
    mean, deviation = compute_moments(model(batch))
    donor_mean, donor_deviation = compute_moments(batch[order])
    gain = norm.weight / batch.std((0, 2, 3), unbiased=False)
    assert sorted(order) == list(range(6)) != order
    torch.testing.assert_close(
        mean, gain * (donor_mean - batch.mean((0, 2, 3))) + norm.bias, atol=1e-3, rtol=0
    )
    torch.testing.assert_close(deviation, gain * donor_deviation, atol=1e-3, rtol=0)


def test_gradients_pass_through_an_images_own_statistics_and_not_the_donors(batch):
    content, donor = batch[:3].requires_grad_(), batch[3:].requires_grad_()
    (padain.apply_adain(content, donor) * torch.rand_like(content)).sum().backward()
    assert donor.grad is None
    assert content.grad.abs().max() > 0.1
    # Shifting a channel changes nothing once its own mean is taken off, so the gradient sums to zero.
    assert content.grad.sum((2, 3)).abs().max() < 1e-3


def test_each_layer_draws_its_own_permutation_with_probability_p(batch):
    swap = padain.PermutedAdaIN(0.2)
    results = [swap(nn.BatchNorm2d(3), (batch,)) for _ in range(500)]
    orders = [tuple(find_style_indices(result[0], batch)) for result in results if result]
    assert 70 < len(orders) < 130 and len(set(orders)) > 60


def test_half_of_a_batch_takes_the_targets_statistics_and_batchnorm_leaves_the_shift(batch):
    model, target = nn.Sequential(nn.BatchNorm2d(3)), batch[:2] + 20
    add_padain(model, p=1)
    with padain.record_target_features(model):
        model(target)
    order = find_style_indices(record_norm_inputs(model, batch)[0], torch.cat([batch, target]))
    assert sorted(order) == [0, 1, 2, 6, 6, 7]
    assert compute_moments(model(batch))[0].abs().min() > 0.5


def test_the_target_changes_nothing_in_a_step_where_no_layer_swaps(batch):
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3).eval())
    original = copy.deepcopy(model)
    add_padain(model, p=0)
    with padain.record_target_features(model):
        assert not model(batch + 20).requires_grad
    assert [layer.training for layer in model] == [True, True, True, False]
    for copied in (model, original):
        copied(batch).abs().sum().backward()
    torch.testing.assert_close(model.state_dict(), original.state_dict(), atol=0, rtol=0)
    assert torch.equal(model[0].weight.grad, original[0].weight.grad)


def test_it_does_nothing_at_inference_and_leaves_no_trace(batch):
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)).eval()
    expected, keys = model(batch), list(model.state_dict())
    add_padain(model, p=1)
    assert torch.equal(model(batch), expected) and list(model.state_dict()) == keys
    copied = copy.deepcopy(model)
    assert b"pan_ros" in pickle.dumps(copied)
    remove_padain(copied)
    assert b"pan_ros" not in pickle.dumps(copied)
    with pytest.raises(PanError, match="no BatchNorm"):
        add_padain(nn.Linear(1, 1))


def test_it_works_in_an_ultralytics_training_run(tmp_path, monkeypatch):
    load_task("detector", YOLOV8N)  # Turns ultralytics' network calls off.
    import ultralytics

    write_frames(tmp_path / "images", get_test_crops(4, (96, 96)))
    (tmp_path / "labels").mkdir()
    for index in range(4):
        (tmp_path / f"labels/{index:03d}.txt").write_text("0 0.5 0.5 0.6 0.6\n")
    (tmp_path / "data.yaml").write_text(f"path: {tmp_path}\ntrain: images\nval: images\nnames: [object]\n")
    swaps, adain = [], padain.apply_adain
    monkeypatch.setattr(padain, "apply_adain", lambda *pair: swaps.append(1) or adain(*pair))

    model = ultralytics.YOLO(YOLOV8N)
    model.add_callback("on_train_start", lambda trainer: add_padain(trainer.model, p=0.2))
    options = {
        "epochs": 2,
        "imgsz": 64,
        "batch": 4,
        "workers": 0,
        "plots": False,
        "amp": False,
        "device": "cpu",
    }
    model.train(data=tmp_path / "data.yaml", project=tmp_path, **options)
    trained = tmp_path / "train/weights/last.pt"
    assert swaps and b"pan_ros" not in trained.read_bytes()
    assert load_task("detector", str(trained)).class_names == ["object"]
