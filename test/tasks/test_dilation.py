import copy

import pytest
import torch
from torch import nn

from pan_ros.tasks.segmentation.dilation import replace_dilated_convolutions


@pytest.mark.parametrize(("kernel", "dilation"), [(3, 2), (3, 4), (5, 2)])
@pytest.mark.parametrize("shape", [(8, 12), (4, 4), (7, 12)])
def test_outputs_and_gradients_are_those_of_the_dilated_layer(kernel, dilation, shape):
    torch.manual_seed(0)
    original = nn.Conv2d(6, 6, kernel, padding=kernel // 2 * dilation, dilation=dilation, groups=6)
    replaced = copy.deepcopy(original)
    replace_dilated_convolutions(replaced)
    features, upstream = torch.randn(2, 6, *shape, requires_grad=True), torch.randn(2, 6, *shape)

    def run_layer(layer):
        output = layer(features)
        return output, *torch.autograd.grad(output, [features, *layer.parameters()], upstream)

    assert type(replaced) is not nn.Conv2d
    torch.testing.assert_close(run_layer(replaced), run_layer(original), atol=1e-4, rtol=1e-4)
