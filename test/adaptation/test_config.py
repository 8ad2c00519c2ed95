import pytest
import torch
from fixtures import TinyNetwork

from pan_ros.adaptation.batchnorm import find_batchnorm_layers
from pan_ros.adaptation.codebook import KNOT_COUNT, MEAN_WEIGHT, BatchNormSet, Codebook
from pan_ros.adaptation.config import create_pan_config
from pan_ros.tasks import load_task
from pan_ros.tasks.segmentation.segmenter import Segmenter


def get_sets(task, conditions, codebook=None):
    return create_pan_config(task, find_batchnorm_layers(task.network), conditions, codebook).sets


def test_a_condition_without_a_set_gets_the_online_update_alone():
    values = {"body.1": torch.ones(KNOT_COUNT, 4, 4)}
    task, codebook = Segmenter("", TinyNetwork(), "a", 128), Codebook("", "", {"fog": BatchNormSet(values)})
    clean, fog, steam, unknown = get_sets(task, ["clean", "fog", "steam", "unknown"], codebook)
    assert fog is values and not clean and not unknown and list(steam) == ["body.1"]
    assert steam["body.1"][:, MEAN_WEIGHT:].all() and not steam["body.1"][:, :MEAN_WEIGHT].any()


def test_a_classifier_without_a_codebook_has_large_live_weights_in_its_first_layers_only():
    task = load_task("classifier", "timm/mobilenetv2_100.ra_in1k")
    sets = get_sets(task, ["gaussian_noise", "pixelate", "contrast"])
    assert [max(x.max().item() for x in values.values()) for values in sets] == pytest.approx(
        [0.07, 0.07, 0.9]
    )
