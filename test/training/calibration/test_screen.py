import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from fixtures import YOLOV8N, get_test_frame

from pan_ros.adaptation.batchnorm import compute_fingerprint, find_batchnorm_layers
from pan_ros.adaptation.codebook_store import load_codebook
from pan_ros.adaptation.config import create_pan_config
from pan_ros.adaptation.selection import create_selection
from pan_ros.engines.eager import EagerEngine
from pan_ros.executor import TaskExecutor
from pan_ros.identification.model import load_cim
from pan_ros.tasks import load_task
from pan_ros.training.calibration import screen
from pan_ros.training.calibration.calibrate import Calibration, SetReport
from pan_ros.training.calibration.screen import NeckSamples, fit_screen_margin, train_screen

THRESHOLD = np.log(0.25 / 0.75)


@pytest.fixture(scope="module")
def task():
    return load_task("detector", YOLOV8N)


def create_samples(count, seed, channel=0):
    """The logit follows one channel of the maps, with noise. About 1% of the anchors reach the threshold."""
    torch.manual_seed(seed)
    features = [torch.zeros(count, channels, side, side) for channels, side in ((64, 16), (128, 8), (256, 4))]
    for values in features:
        values[:, :2].normal_()
    logits = 3 * torch.cat([x[:, channel].flatten(1) for x in features], 1) - 8
    return NeckSamples(features, logits + 0.3 * torch.randn_like(logits))


@pytest.fixture(scope="module")
def trained_screen(task, tmp_path_factory):
    samples, module = create_samples(200, 0), task.network.create_screen()
    train_screen(module, samples, tmp_path_factory.mktemp("screen") / "progress")
    return module


def test_the_screen_passes_nearly_every_anchor_that_scores_and_few_others(trained_screen):
    module, samples = copy.deepcopy(trained_screen), create_samples(200, 2)
    module.shift_estimates(fit_screen_margin(module, create_samples(200, 1)))
    passes = module(samples.features) > THRESHOLD
    assert passes[samples.max_logit > THRESHOLD].float().mean() > 0.98
    assert passes.float().mean() < screen._MAX_PASS_FRACTION


@pytest.mark.parametrize(("count", "channel"), [(200, 1), (10, 0)], ids=["other logits", "too few anchors"])
def test_a_screen_that_cannot_be_confirmed_is_dropped(trained_screen, count, channel):
    assert fit_screen_margin(trained_screen, create_samples(count, 1, channel)) is None


def test_a_real_sets_margin_applies_only_while_that_set_is_selected(task, tmp_path, monkeypatch):
    codebook = load_codebook(task.network, compute_fingerprint(task.network))
    calibration = Calibration(task, codebook, load_cim(), torch.device("cpu"), tmp_path / "codebook")
    calibration.validation_frames = [get_test_frame()]
    calibration.reports = [SetReport("fog", [], is_accepted=True)]
    calibration._real_frames = {"fog": ([], [get_test_frame("haze")])}
    monkeypatch.setattr(screen, "record_neck_samples", lambda *_: None)
    monkeypatch.setattr(screen, "fit_screen_margin", lambda *_: 1.5)
    calibration.update_screen()

    def estimate_logits(version, name):
        config = create_pan_config(task, find_batchnorm_layers(task.network), ["clean", "fog"], version)
        engine = EagerEngine()
        engine.prefers_sparse = True
        executor, selection = TaskExecutor(task, engine, config), create_selection(int(name == "fog"))
        return executor([get_test_frame()], selection, executor.create_statistics()[None])[0].max_logit

    for name, margin in (("clean", 0), ("fog", 1.5)):
        difference = estimate_logits(calibration.codebook, name) - estimate_logits(codebook, name)
        np.testing.assert_allclose(difference, margin, atol=1e-4)


def test_a_new_screen_fits_the_margin_of_each_earlier_real_set(task, tmp_path, monkeypatch):
    codebook = replace(load_codebook(task.network, compute_fingerprint(task.network)), screen={})
    codebook.sets["steam"] = codebook.sets["dark"]  # The CIM has no such condition.
    calibration = Calibration(task, codebook, load_cim(), torch.device("cpu"), tmp_path / "codebook")
    calibration.training_frames = [get_test_frame()] * screen.MIN_FRAME_COUNT
    calibration.validation_frames = [get_test_frame()]
    monkeypatch.setattr(screen, "record_neck_samples", lambda *arguments: arguments[-1])
    monkeypatch.setattr(screen, "train_screen", lambda *_: None)
    monkeypatch.setattr(screen, "fit_screen_margin", lambda _, name: {"clean": 0.5, "dark": 2.5}[name])
    calibration.update_screen()
    margins = {name: x.screen_margin for name, x in calibration.codebook.sets.items() if x.screen_margin}
    assert calibration.codebook.screen and margins == {"dark": 2.5}


def test_a_screen_that_needs_no_larger_margin_leaves_the_codebook_unchanged(task, tmp_path, monkeypatch):
    codebook = load_codebook(task.network, compute_fingerprint(task.network))
    calibration = Calibration(task, codebook, load_cim(), torch.device("cpu"), tmp_path / "codebook")
    calibration.validation_frames = [get_test_frame()]
    calibration.reports = [SetReport("fog", [], is_accepted=True)]
    monkeypatch.setattr(screen, "record_neck_samples", lambda *_: None)
    monkeypatch.setattr(screen, "fit_screen_margin", lambda *_: 0.0)
    calibration.update_screen()
    assert calibration.codebook.has_same_content(codebook)
