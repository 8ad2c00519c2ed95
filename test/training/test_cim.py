import numpy as np
import pytest
import torch
from fixtures import get_test_crops, get_test_frame, write_frames

from pan_ros import Perception
from pan_ros.cli import main
from pan_ros.synthesis import cim_examples
from pan_ros.training import cim, examples


def test_the_cac_loss_is_cross_entropy_plus_a_tenth_of_the_anchor_distance():
    loss = cim.compute_cac_loss(torch.tensor([[2.0, 2 + np.log(3)]]), torch.tensor([0]))
    assert loss.item() == pytest.approx(-np.log(0.75) + 0.2)


@pytest.mark.parametrize("start", ["", "--start"])
def test_a_users_condition_becomes_a_class(tmp_path, monkeypatch, start):
    monkeypatch.setattr(cim, "_BATCH_SIZE", 12)
    monkeypatch.setattr(cim, "CORRUPTIONS", ("dark",))
    monkeypatch.setattr(cim_examples, "_FREQUENCIES", {})
    monkeypatch.setattr(examples, "parallel_map", map)  # A worker process would not see these patches.
    clean = write_frames(tmp_path / "clean", get_test_crops(8))
    green = write_frames(tmp_path / "green", [frame * np.uint8([0, 1, 0]) for frame in get_test_crops(8)])
    arguments = f"train cim --from {clean} --condition algae={green} --examples 120 --steps 60 --device cpu"
    assert main([*arguments.split(), *start.split(), "--output", str(tmp_path / "cim")]) == 0
    perception = Perception(
        segmenter="deeplab-camvid", cim=tmp_path / "cim", device="reference", image_size=96
    )
    scores = perception(get_test_frame()[100:292, 100:356] * np.uint8([0, 1, 0])).corruption.scores
    assert next(iter(scores)) == "algae"
    assert perception.state.statistics["segmenter"][perception.pipeline.identifier.names.index("algae")].any()
