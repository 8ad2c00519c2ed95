"""The codebook: a model's read-only BatchNorm set for each condition, and its file format."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from pan_ros.adaptation.batchnorm import BatchNormInfo
from pan_ros.errors import FileFormatError
from pan_ros.storage import read_tensors, write_tensors

KNOT_COUNT = 3  # A set holds its values at severities 0, 0.5 and 1.
TERM_COUNT = 4
LOG_SCALE, SHIFT, MEAN_WEIGHT, VARIANCE_WEIGHT = range(TERM_COUNT)
SYNTHETIC_ORIGIN = "synthetic"
_SET_PREFIX, _RANGE_PREFIX, _CIM_PREFIX, _SCREEN_PREFIX = "set/", "range/", "cim/", "screen/"

# By BatchNorm layer name, a tensor of shape (knots, terms, channels). A missing layer is unchanged.
LayerValues: TypeAlias = Mapping[str, Tensor]


@dataclass(frozen=True)
class BatchNormSet:
    """One condition's corrections.

    Attributes:
        layers: The values of each layer that the set changes.
        image_size: The longer side of the input that it was learned at, in pixels. 0 if unknown.
        origin: What it was learned from, `synthetic`, or a description of the real frames.
        size_strengths: By input size over `image_size`, the fraction of each knot that applies.
            Resizing changes a corruption: halving the size removes most noise and pixelation.
        screen_margin: Added to the estimates of the codebook's screen while this set is selected.
    """

    layers: LayerValues
    image_size: int = 0
    origin: str = SYNTHETIC_ORIGIN
    size_strengths: Mapping[float, Sequence[float]] = field(default_factory=dict)
    screen_margin: float = 0.0

    def get_values(self, image_size: int) -> LayerValues:
        """Return `layers` at the strength that suits an input whose longer side is `image_size` pixels."""
        if not self.size_strengths or image_size == self.image_size:
            return self.layers
        ratios, knots = zip(*sorted({1.0: [1.0] * KNOT_COUNT, **self.size_strengths}.items()), strict=True)
        position, positions = math.log(image_size / self.image_size), np.log(ratios)
        strengths = np.array([np.interp(position, positions, values) for values in np.transpose(knots)])
        if position < positions[0] < 0:  # Each further reduction weakens the set by the same factor.
            strengths *= np.minimum(strengths, 1) ** (position / positions[0] - 1)
        factors = torch.tensor(strengths, dtype=torch.float32)[:, None, None]
        return {name: factors * values for name, values in self.layers.items()}


def split_by_layer(values: Tensor, layers: Sequence[BatchNormInfo]) -> dict[str, Tensor]:
    """Split `values`, (knots, terms, channels of all `layers`), by layer name, omitting all-zero layers."""
    parts = values.split([layer.channel_count for layer in layers], 2)
    return {layer.name: part for layer, part in zip(layers, parts, strict=True) if part.any()}


def concatenate_layers(values: LayerValues, layers: Sequence[BatchNormInfo]) -> Tensor:
    """Return `values` as one tensor over the channels of `layers`. It inverts `split_by_layer`."""
    return torch.cat(
        [values.get(x.name, torch.zeros(KNOT_COUNT, TERM_COUNT, x.channel_count)) for x in layers], 2
    )


@dataclass(frozen=True)
class Codebook:
    """The sets of one model.

    Attributes:
        model: The model's name, for messages.
        fingerprint: The `compute_fingerprint` of its weights.
        sets: By condition name.
        input_ranges: For int8, by convolution name: the minimum, maximum and mean input, (3, channels).
        cim: The tensors and the header of a CIM that identifies the codebook's custom conditions, if it
            has any. It is stored whole, so that the codebook does not depend on the bundled CIM.
        screen: The weights of a detector's `AnchorScreen`, if it has one.
    """

    model: str
    fingerprint: str
    sets: dict[str, BatchNormSet]
    input_ranges: dict[str, Tensor] = field(default_factory=dict)
    cim: tuple[dict[str, Tensor], dict[str, Any]] | None = None
    screen: dict[str, Tensor] = field(default_factory=dict)

    def has_same_content(self, other: "Codebook") -> bool:
        """Return whether `other`, which this codebook was derived from, holds the same objects."""
        pairs = (
            (self.sets, other.sets),
            (self.input_ranges, other.input_ranges),
            (self.screen, other.screen),
        )
        return self.cim is other.cim and all(
            a.keys() == b.keys() and all(a[k] is b[k] for k in a) for a, b in pairs
        )

    def save(self, path: Path) -> None:
        """Write the codebook to `path` in the current format."""
        tensors = {_RANGE_PREFIX + layer: values for layer, values in self.input_ranges.items()}
        tensors |= {_SCREEN_PREFIX + key: tensor for key, tensor in self.screen.items()}
        for condition, batchnorm_set in self.sets.items():
            tensors |= {f"{_SET_PREFIX}{condition}/{layer}": x for layer, x in batchnorm_set.layers.items()}
        sets = {
            name: {
                "image_size": x.image_size,
                "origin": x.origin,
                "size_strengths": list(x.size_strengths.items()),
                "screen_margin": x.screen_margin,
            }
            for name, x in self.sets.items()
        }
        cim_tensors, cim_header = self.cim or ({}, None)
        tensors |= {_CIM_PREFIX + key: tensor for key, tensor in cim_tensors.items()}
        header = {"model": self.model, "fingerprint": self.fingerprint, "sets": sets, "cim": cim_header}
        write_tensors(path, "codebook", tensors, **header)

    @classmethod
    def load(cls, path: Path, layers: Sequence[BatchNormInfo]) -> "Codebook":
        """Read a codebook of any format version, for the network whose BatchNorm layers are `layers`."""
        tensors, header = read_tensors(path, "codebook")
        input_ranges, cim_tensors, screen = (
            {key.removeprefix(prefix): tensors.pop(key) for key in list(tensors) if key.startswith(prefix)}
            for prefix in (_RANGE_PREFIX, _CIM_PREFIX, _SCREEN_PREFIX)
        )
        if header["version"] == 1:
            sets = _parse_format_1_sets(path, tensors, layers)
        else:
            sets = _parse_sets(path, tensors, header["sets"], layers)
        cim = (cim_tensors, header["cim"]) if cim_tensors else None
        return cls(header["model"], header["fingerprint"], sets, input_ranges, cim, screen)


def _check_shape(path: Path, key: str, tensor: Tensor, channel_count: int) -> None:
    if tensor.shape != (expected := (KNOT_COUNT, TERM_COUNT, channel_count)):
        raise FileFormatError(f"{path}: tensor {key!r} has shape {tuple(tensor.shape)}, expected {expected}")


def _parse_format_1_sets(
    path: Path, tensors: Mapping[str, Tensor], layers: Sequence[BatchNormInfo]
) -> dict[str, BatchNormSet]:
    """Format 1 has one tensor per condition, over the channels of all layers in execution order."""
    for condition, tensor in tensors.items():
        _check_shape(path, condition, tensor, sum(layer.channel_count for layer in layers))
    return {condition: BatchNormSet(split_by_layer(tensor, layers)) for condition, tensor in tensors.items()}


def _parse_sets(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any], layers: Sequence[BatchNormInfo]
) -> dict[str, BatchNormSet]:
    channel_counts = {layer.name: layer.channel_count for layer in layers}
    values: dict[str, dict[str, Tensor]] = {condition: {} for condition in metadata}
    for key, tensor in tensors.items():
        condition, _, layer = key.removeprefix(_SET_PREFIX).rpartition("/")
        if condition not in values or layer not in channel_counts:
            raise FileFormatError(f"{path}: tensor {key!r} matches no set or no BatchNorm layer of the model")
        _check_shape(path, key, tensor, channel_counts[layer])
        values[condition][layer] = tensor
    return {
        name: BatchNormSet(
            values[name], x["image_size"], x["origin"], dict(x["size_strengths"]), x.get("screen_margin", 0.0)
        )
        for name, x in metadata.items()
    }


def attach_input_ranges(network: nn.Module, input_ranges: Mapping[str, Tensor]) -> None:
    """Give each named convolution an `input_range` buffer, which permits an engine to run it in int8."""
    modules = dict(network.named_modules())
    for name, values in input_ranges.items():
        convolution = modules.get(name)
        if not isinstance(convolution, nn.Conv2d) or values.shape != (3, convolution.in_channels):
            raise FileFormatError(f"the codebook's int8 range {name!r} matches no convolution of the model")
        convolution.register_buffer("input_range", values, persistent=False)
