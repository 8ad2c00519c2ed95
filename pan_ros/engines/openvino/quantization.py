"""Rewriting an OpenVINO model so that its convolutions multiply 8-bit integers.

Each channel of a feature map has its own scale, which is folded into the next convolution's weights.
All maps then share one integer grid, so they are concatenated, split and pooled without conversion.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from openvino import opset13 as ops

from pan_ros.errors import FileFormatError
from pan_ros.results import Array

_MAX_ACTIVATION = 255
_MAX_WEIGHT = 127


def _create_channel_constant(values: Any) -> Any:
    return ops.constant(np.asarray(values, np.float32).reshape(1, -1, 1, 1))


def _get_channel_count(port: Any) -> int:
    return int(port.get_shape()[1])


def _get_passthrough_ports(node: Any) -> tuple[list[Any], list[Any]]:
    """Return the input and output maps of an operation that only copies values. Any other has none."""
    op_type, get_attributes = node.get_type_name(), node.get_attributes
    if op_type == "Concat" and get_attributes()["axis"] == 1:
        return node.inputs(), node.outputs()
    is_split = op_type in ("Split", "VariadicSplit")
    if is_split and _get_channel_count(node.output(0)) < _get_channel_count(node.input(0)):
        return node.inputs()[:1], node.outputs()
    if op_type == "MaxPool" or (op_type == "Interpolate" and get_attributes()["mode"] == "nearest"):
        return node.inputs()[:1], node.outputs()[:1]
    return [], []


def _get_weights(node: Any) -> Array:
    """Return a convolution's weights, (groups, outputs, inputs, kernel positions)."""
    source = node.input_value(1).get_node()
    shape = tuple(node.input(1).get_shape())
    while source.inputs():
        source = source.input_value(0).get_node()
    return np.asarray(source.get_data()).reshape(-1, *shape[-4:-2], shape[-2] * shape[-1])


def quantize_weights(weights: Array) -> tuple[Array, Array]:
    """Return int8 `weights`, (groups, outputs, inputs, kernel positions), and each output's scale."""
    peak = np.abs(weights).max((2, 3), keepdims=True)
    if weights.shape[2] > 1:
        # AVX2 adds the products of adjacent inputs in 16 bits, which must not overflow.
        pair_sums = np.add.reduceat(weights, np.arange(0, weights.shape[2], 2), 2)
        peak = np.maximum(peak, np.abs(pair_sums).max((2, 3), keepdims=True) * (1 + 2 / _MAX_WEIGHT))
    scale = np.maximum(peak, 1e-12) / _MAX_WEIGHT
    exact = weights / scale
    nearest = np.round(exact)
    # Adjacent pixels are correlated, so a kernel's rounding errors should sum to zero. The weights
    # with the largest errors are rounded the other way until they do.
    residual = np.round((exact - nearest).sum(3, keepdims=True))
    rank = np.argsort(np.argsort((nearest - exact) * np.sign(residual), 3), 3)
    rounded = nearest + np.sign(residual) * (rank < np.abs(residual))
    return rounded.clip(-_MAX_WEIGHT, _MAX_WEIGHT).astype(np.int8), scale


def _smooth_spans(ranges: Array) -> Array:
    """Return the geometric mean of each channel's span and the widest: weights and inputs share the error."""
    spans = ranges[1] - ranges[0]
    return np.asarray(np.sqrt(spans * spans.max()) + 1e-3 * spans.max() + 1e-6)


def _compute_scales(ranges: Array, zero_point: Array | int) -> Array:
    """Return each channel's scale for `ranges`, (2, channels), and `zero_point`."""
    minimum = np.maximum(ranges[1] / (_MAX_ACTIVATION - zero_point), -ranges[0] / np.maximum(zero_point, 1))
    return np.asarray(np.maximum(_smooth_spans(ranges) / _MAX_ACTIVATION, minimum))


class _Quantizer:
    """The convolutions to quantize, and the passthrough operations that feed them."""

    def __init__(self, model: Any, weights: Mapping[str, Array], input_ranges: Mapping[str, Array]) -> None:
        self.convolutions: dict[Any, Array] = {}
        self.passthrough_ops: set[Any] = set()
        # OpenVINO's node names differ between its releases, so a layer's node is identified by its weights.
        layer_names = {values.tobytes(): name for name, values in weights.items()}
        unmatched_ranges = dict(input_ranges)
        for node in reversed(model.get_ordered_ops()):
            if node.get_type_name() in ("Convolution", "GroupConvolution"):
                if (name := layer_names.get(_get_weights(node).tobytes(), "")) in unmatched_ranges:
                    self.convolutions[node] = unmatched_ranges.pop(name)
            elif (outputs := _get_passthrough_ports(node)[1]) and all(
                map(self._has_integer_consumer, outputs)
            ):
                self.passthrough_ops.add(node)
        if unmatched_ranges:
            raise FileFormatError(
                f"the int8 ranges {', '.join(unmatched_ranges)} match no convolution of the converted model: "
                "run pan calibrate again, or set precision to f32"
            )

    def _consumes_integers(self, consumer: Any) -> bool:
        return consumer.get_node() in self.convolutions or consumer.get_node() in self.passthrough_ops

    def _has_integer_consumer(self, port: Any) -> bool:
        return any(map(self._consumes_integers, port.get_target_inputs()))

    def _trace_channels(self, port: Any) -> list[tuple[Any, int]]:
        """Return, for each channel of `port`, the port that computed it and its channel index there."""
        if port.get_node() not in self.passthrough_ops:
            return [(port, channel) for channel in range(_get_channel_count(port))]
        inputs, outputs = _get_passthrough_ports(port.get_node())
        channels = [origin for x in inputs for origin in self._trace_channels(x.get_source_output())]
        start = sum(map(_get_channel_count, outputs[: port.get_index()]))
        return channels[start : start + _get_channel_count(port)]

    def _compute_quantization_parameters(self) -> dict[Any, tuple[Array, int]]:
        """Return each computed map's scales and zero point. Maps that are concatenated share a zero point."""
        ranges: dict[Any, Array] = {}
        groups: dict[Any, set[Any]] = {}
        for node, input_range in self.convolutions.items():
            origins = self._trace_channels(node.input_value(0))
            for (port, channel), low, high in zip(origins, *input_range[:2], strict=True):
                port_ranges = ranges.setdefault(port, np.zeros((2, _get_channel_count(port))))
                port_ranges[:, channel] = min(low, 0), max(high, 0)
            group = set().union(*(groups.get(port, {port}) for port in {port for port, _ in origins}))
            groups |= dict.fromkeys(group, group)
        parameters = {}
        for port, port_ranges in ranges.items():
            group_ranges = np.hstack([ranges[member] for member in groups[port]])
            candidates = np.arange(int(group_ranges.min() < 0), _MAX_ACTIVATION // 2 + 1)
            relative_scales = _compute_scales(group_ranges, candidates[:, None]) / _smooth_spans(group_ranges)
            zero_point = int(candidates[np.square(relative_scales).sum(1).argmin()])
            parameters[port] = _compute_scales(port_ranges, zero_point), zero_point
        return parameters

    def apply(self) -> None:
        """Quantize each computed map once, and dequantize it for its floating-point consumers."""
        parameters = self._compute_quantization_parameters()
        passthrough_ports = [
            port for node in self.passthrough_ops for port in _get_passthrough_ports(node)[1]
        ]
        scales = {
            port: np.array([parameters[origin][0][channel] for origin, channel in self._trace_channels(port)])
            for port in [*parameters, *passthrough_ports]
        }
        input_scales = {node: scales[node.input_value(0)] for node in self.convolutions}
        for port, scale in scales.items():
            consumers, quantized = port.get_target_inputs(), port
            if port in parameters:
                low, high = -parameters[port][1], _MAX_ACTIVATION - parameters[port][1]
                bounds = map(_create_channel_constant, (low * scale, high * scale, low, high))
                quantized = ops.fake_quantize(port, *bounds, _MAX_ACTIVATION + 1).output(0)
            dequantized = ops.multiply(quantized, _create_channel_constant(scale)).output(0)
            for consumer in consumers:
                consumer.replace_source_output(
                    quantized if self._consumes_integers(consumer) else dequantized
                )
        for node, scale in input_scales.items():
            _quantize_convolution(node, scale, self.convolutions[node][2] / scale)


def _quantize_convolution(node: Any, input_scales: Array, mean_input: Array) -> None:
    """Give `node` int8 weights, and a bias that cancels their rounding error on `mean_input`."""
    weights, shape = _get_weights(node), tuple(node.input(1).get_shape())
    weights = weights * input_scales.reshape(len(weights), 1, -1, 1)
    integers, scale = quantize_weights(weights)
    scale_constant = ops.constant(scale.reshape(*shape[:-3], 1, 1, 1).astype(np.float32))
    weight_constant = ops.convert(ops.constant(integers.reshape(shape)), "f32")
    node.input(1).replace_source_output(ops.multiply(weight_constant, scale_constant).output(0))
    bias = ((weights - integers * scale) * mean_input.reshape(len(weights), 1, -1, 1)).sum((2, 3))
    consumers = node.output(0).get_target_inputs()
    corrected = ops.add(node, _create_channel_constant(bias)).output(0)
    for consumer in consumers:
        consumer.replace_source_output(corrected)


def quantize_model(model: Any, weights: Mapping[str, Array], input_ranges: Mapping[str, Array]) -> None:
    """Quantize the convolutions of `model` that `input_ranges` names. Its input shapes must be fixed.

    By layer name, `weights` holds each one's kernel, and `input_ranges` its minimum, maximum and mean
    input, (3, channels). A range that matches no convolution is an error.
    """
    _Quantizer(model, weights, input_ranges).apply()
    model.validate_nodes_and_infer_types()
