import numpy as np
import torch

from pan_ros.engines import create_engine
from pan_ros.engines.openvino.conversion import convert_module
from pan_ros.engines.openvino.silu import replace_silu


def test_the_polynomial_is_within_half_a_thousandth_of_silu_everywhere():
    values = np.r_[np.linspace(-20, 20, 8001), -1e30, -1e4, 1e4, 1e30].astype(np.float32)
    model = convert_module(torch.nn.SiLU(), (values,), resizable=False, input_ranges={})
    assert "Swish" in {node.get_type_name() for node in model.get_ops()}
    replace_silu(model)
    assert "Swish" not in {node.get_type_name() for node in model.get_ops()}
    actual = create_engine("cpu").core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(
        [values]
    )[0]
    np.testing.assert_allclose(actual, torch.nn.functional.silu(torch.tensor(values)), atol=5e-4, rtol=0)
