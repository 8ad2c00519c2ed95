import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from fixtures import TinyNetwork, get_test_frame
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pan_ros import FileFormatError
from pan_ros.adaptation import layer
from pan_ros.adaptation.batchnorm import compute_fingerprint, find_batchnorm_layers
from pan_ros.adaptation.codebook import KNOT_COUNT, LOG_SCALE, SHIFT
from pan_ros.adaptation.config import AdaptationConfig, create_online_set, create_paper_config
from pan_ros.adaptation.network import AdaptiveNetwork, AdaptiveStep
from pan_ros.adaptation.selection import create_selection
from pan_ros.adaptation.statistics import SceneStatistics
from pan_ros.tasks.base import Activations
from pan_ros.tensors import map_tree

NAMES = ("clean", "fog", "dark")
FOG = NAMES.index("fog")
IMAGE = torch.tensor(get_test_frame()[None, ::4, ::4])


def select_set(name, severity=0.5, strength=1.0, is_scene_cut=False):
    return map_tree(torch.tensor, create_selection(NAMES.index(name), severity, strength, is_scene_cut))


def run_step(step, image, selection, statistics=None):
    """Return the output and the statistics for one image, with no batch axis on the statistics."""
    statistics = step.create_statistics() if statistics is None else statistics
    (output,), statistics = step(image, selection, statistics[None])
    return output, statistics[0]


def create_online_step(network, weight):
    values = create_online_set(find_batchnorm_layers(network), torch.full((KNOT_COUNT,), weight))
    return AdaptiveStep(network, AdaptationConfig([{}, values, values]))


def create_paper_step(network, momentum):
    return AdaptiveStep(network, create_paper_config(find_batchnorm_layers(network), NAMES, momentum))


@pytest.fixture
def step():
    return create_online_step(TinyNetwork(), 0.5)


def test_layers_are_found_in_execution_order_with_their_convolutions():
    layers = find_batchnorm_layers(TinyNetwork())
    assert [(x.name, x.stride, x.convolution is not None) for x in layers] == [
        ("body.1", 2, True),
        ("body.4", 4, True),
        ("body.6", 4, False),
    ]


def test_folding_keeps_the_outputs_and_does_not_modify_the_original():
    network = TinyNetwork()
    fingerprint = compute_fingerprint(network)
    torch.testing.assert_close(AdaptiveNetwork(network, 1, 1)(IMAGE), network(IMAGE), atol=1e-4, rtol=1e-4)
    assert compute_fingerprint(network) == fingerprint


def test_a_convolution_that_also_feeds_a_shortcut_is_not_folded():
    class PreActivation(TinyNetwork):
        def forward_features(self, images):
            x = self.stem(self.normalize_images(images))
            return Activations([x], [x + self.block(x)])

    network = PreActivation()
    network.stem, network.block = nn.Conv2d(3, 4, 1), nn.Sequential(network.body[1])
    del network.body
    torch.testing.assert_close(AdaptiveNetwork(network, 1, 1)(IMAGE), network(IMAGE))


def test_clean_is_exactly_the_source_model_and_updates_nothing(step):
    output, statistics = run_step(step, IMAGE, select_set("clean"))
    assert torch.equal(output, step.model(IMAGE)[0])
    assert not statistics.any()


def test_full_weight_is_batchnorm_on_the_frames_own_statistics():
    network = TinyNetwork()
    output, _ = run_step(create_paper_step(network, 1.0), IMAGE, select_set("fog", strength=0.1))
    torch.testing.assert_close(output, network.train()(IMAGE)[0], atol=1e-3, rtol=1e-3)


def test_running_statistics_are_those_of_the_frames_as_one_batch():
    """The paper's Eq. 5."""
    network, frames = TinyNetwork(), [IMAGE, IMAGE // 4]

    def measure_first_layer(images):
        statistics = None
        for count, image in enumerate(images, 1):
            statistics = run_step(
                create_paper_step(network, 1 / count), image, select_set("fog"), statistics
            )[1]
        return statistics[FOG, :, :4]

    (mean, variance), first, second = measure_first_layer(frames), *(measure_first_layer([x]) for x in frames)
    between_variance = ((first[0] - second[0]) / 2).square()
    assert between_variance.max() > 0.01
    torch.testing.assert_close(mean, (first[0] + second[0]) / 2)
    torch.testing.assert_close(variance, (first[1] + second[1]) / 2 + between_variance)


@pytest.mark.parametrize(("severity", "strength"), [(0.75, 1.0), (1.0, 0.5)])
def test_a_set_is_a_scale_and_a_shift_that_follow_severity_and_strength(severity, strength):
    network, values = TinyNetwork(), torch.zeros(KNOT_COUNT, 4, 6)
    values[2, LOG_SCALE], values[2, SHIFT] = 0.6, 1.0
    step = AdaptiveStep(network, AdaptationConfig([{}, {}, {"body.4": values}]))
    expected = copy.deepcopy(network)
    norm = expected.body[4].requires_grad_(False)
    norm.bias += 0.5 * norm.weight  # Severity 0.75 is halfway from the middle knot to the last.
    norm.weight *= torch.tensor(0.3).exp()
    output, _ = run_step(step, IMAGE, select_set("dark", severity, strength))
    torch.testing.assert_close(output, expected(IMAGE)[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("is_scene_cut", "weight"), [(False, 0.5), (True, 1.0)])
def test_statistics_are_averaged_within_a_scene_and_restart_at_a_cut(step, is_scene_cut, weight):
    first, second = (run_step(step, image, select_set("fog"))[1] for image in (IMAGE, IMAGE // 2))
    _, actual = run_step(step, IMAGE // 2, select_set("fog", is_scene_cut=is_scene_cut), first)
    torch.testing.assert_close(actual[FOG, :, :4], torch.lerp(first, second, weight)[FOG, :, :4])


def test_letterbox_padding_is_not_measured(step):
    padded = IMAGE.clone()
    padded[:, :15] = padded[:, -15:] = 114
    expected, actual = (run_step(step, x, select_set("fog"))[1][FOG, :, :4] for x in (IMAGE, padded))
    assert expected.any() and torch.equal(actual, expected)


def test_each_image_of_a_batch_runs_with_its_own_set_and_statistics(step):
    images = [IMAGE, IMAGE // 2, IMAGE // 3]
    selections = [select_set(name) for name in ("fog", "clean", "dark")]
    previous = [
        run_step(step, 255 - image, selection)[1] for image, selection in zip(images, selections, strict=True)
    ]
    batch_selection = map_tree(lambda *fields: torch.cat(fields), *selections)
    (outputs,), statistics = step(torch.cat(images), batch_selection, torch.stack(previous))
    for row, arguments in enumerate(zip(images, selections, previous, strict=True)):
        expected_output, expected_statistics = run_step(step, *arguments)
        torch.testing.assert_close(
            (outputs[row], statistics[row]), (expected_output[0], expected_statistics), atol=1e-4, rtol=1e-4
        )


def test_concurrent_passes_through_one_module_are_independent(step):
    selections = [select_set(name) for name in NAMES[:2]]
    expected = [run_step(step, IMAGE, selection) for selection in selections]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda selection: run_step(step, IMAGE, selection), 50 * selections))
    torch.testing.assert_close(actual, 50 * expected)


@given(st.lists(st.tuples(st.integers(0, 255), st.integers(0, 255), st.booleans()), min_size=1, max_size=4))
def test_no_frames_take_the_statistics_out_of_bounds(frames):
    network = TinyNetwork()
    network.body[1].running_var[0] = 1e-12
    network.body[1].weight.data[1] = 0
    step, statistics = create_online_step(network, 1.0), None
    for low, high, is_scene_cut in frames:
        image = torch.where(IMAGE > 100, high, low).to(torch.uint8)
        output, statistics = run_step(step, image, select_set("fog", is_scene_cut=is_scene_cut), statistics)
        mean, variance = statistics[FOG]
        assert output.isfinite().all() and (mean.abs() <= layer.MAX_MEAN).all()
        assert variance.min() >= 0.99 * layer.VARIANCE_RANGE[0] and variance.max() <= layer.VARIANCE_RANGE[1]


def test_moments_that_are_not_finite_are_discarded(step):
    step.model.network.body[0].weight.data[0] = torch.inf
    assert run_step(step, IMAGE, select_set("fog"))[1].isfinite().all()


def test_a_network_for_32_pixel_images_has_pixels_to_measure():
    network = TinyNetwork()
    network.fixed_input_size = 32
    config = replace(create_paper_config(find_batchnorm_layers(network), NAMES), policy=SceneStatistics())
    assert run_step(AdaptiveStep(network, config), IMAGE[:, :32, :32], select_set("fog"))[0].isfinite().all()


@pytest.mark.parametrize(
    "name", ["body.9", "body.1", "body.0"], ids=["missing", "not a convolution", "wrong size"]
)
def test_an_int8_range_that_matches_no_convolution_is_an_error(name):
    with pytest.raises(FileFormatError, match=name):
        AdaptiveStep(TinyNetwork(), AdaptationConfig([{}], input_ranges={name: torch.ones(3, 4)}))
