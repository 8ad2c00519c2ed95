import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pan_ros import FileFormatError
from pan_ros.adaptation.codebook import attach_input_ranges
from pan_ros.engines import create_engine
from pan_ros.engines.openvino.quantization import quantize_weights
from pan_ros.training.calibration.int8_ranges import record_input_ranges


class BranchingNetwork(nn.Module):
    """Every path by which a map reaches a convolution, with channels of very different magnitudes."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.down = nn.Conv2d(3, 16, 4, 4), nn.Conv2d(16, 16, 3, 1, 1)
        self.inner, self.depthwise = nn.Conv2d(8, 8, 3, 1, 1), nn.Conv2d(16, 16, 3, 1, 1, groups=16)
        self.half_used, self.last = nn.Conv2d(8, 8, 1), nn.Conv2d(56, 4, 1)
        self.register_buffer("magnitudes", torch.logspace(-1, 1, 16)[:, None, None])

    def forward(self, images):
        x = nn.functional.silu(self.stem(images.permute(0, 3, 1, 2)) * self.magnitudes)
        left, right = nn.functional.silu(self.down(x)).chunk(2, 1)
        used, unused = self.depthwise(x).chunk(2, 1)
        coarse = nn.functional.interpolate(nn.functional.max_pool2d(x, 2), scale_factor=2.0)
        maps = [left, right, right + self.inner(right), coarse, self.half_used(used).relu(), unused * 2]
        return self.last(torch.cat(maps, 1)), unused


def compile_int8(network, input_ranges):
    engine = create_engine("cpu")
    attach_input_ranges(network, input_ranges)
    model = engine.compile(network, (None, None), resizable=True)
    if "int8" not in engine.name:
        pytest.skip("int8 is for x86")
    return model


@pytest.mark.parametrize("size", [(64, 64), (48, 96)])
def test_int8_is_close_to_f32_and_not_identical(size):
    network = BranchingNetwork().requires_grad_(False)
    with record_input_ranges(network) as input_ranges:
        network(torch.randn(8, 3, 64, 64).permute(0, 2, 3, 1))
    assert set(input_ranges) == {"down", "inner", "depthwise", "half_used", "last"}
    run_int8 = compile_int8(network, input_ranges)
    run_fp32 = create_engine("cpu").compile(network, (None, None), exact=True, resizable=True)
    images = torch.randn(1, 3, *size).permute(0, 2, 3, 1).contiguous()
    for int8, fp32, expected in zip(
        run_int8(images.numpy()), run_fp32(images.numpy()), network(images), strict=True
    ):
        assert 1e-4 < np.std(int8 - expected.numpy()) / expected.std() < 0.04
        np.testing.assert_allclose(fp32, expected, atol=1e-4)


def test_a_range_that_matches_no_converted_convolution_is_an_error():
    network = BranchingNetwork()
    network.unused = nn.Conv2d(1, 1, 1)
    model = compile_int8(network.requires_grad_(False), {"unused": torch.ones(3, 1)})
    with pytest.raises(FileFormatError, match="unused"):
        model(np.zeros((1, 64, 64, 3), np.float32))


@given(st.integers(0, 2**32 - 1), st.integers(1, 9), st.sampled_from([1, 9]), st.floats(-3, 3))
def test_quantized_weights_are_close_cancel_their_errors_and_cannot_overflow(
    seed, input_count, kernel_size, mean
):
    weights = np.random.default_rng(seed).normal(mean, 1, (1, 5, input_count, kernel_size))
    integers, scale = quantize_weights(weights)
    error = integers - weights / scale
    assert np.abs(error).max() < 1
    assert np.abs(error.sum(3)).max() <= 0.5 + 1e-9
    pair_sums = np.add.reduceat(integers.astype(int), np.arange(0, input_count, 2), 2)
    assert 255 * np.abs(pair_sums).max() < 2**15
