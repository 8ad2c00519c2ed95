"""The interfaces of a network and a task. Neither depends on adaptation or on an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from pan_ros.results import Array, Frame
from pan_ros.settings import Settings
from pan_ros.task_type import TaskType
from pan_ros.tasks.geometry import Geometry, Size, letterbox_frame, transform_tensor
from pan_ros.tensors import stack_arrays

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
MIN_INPUT_SIZE = 64  # Pixels. A smaller input has no interior for the adaptive layers to measure.


class Activations(NamedTuple):
    """A network's last feature maps, and the logits computed from them. Axis 1 holds the channels."""

    features: list[Tensor]
    logits: list[Tensor]


class Network(nn.Module, ABC):
    """A model whose input is a batch of uint8 RGB images, (batch, height, width, 3).

    Submodule names are keys in codebook files, and the order of `state_dict()` determines the fingerprint.
    """

    fixed_input_size: int | None = None  # The side in pixels, if the network takes one square size only.
    is_sparse = False  # Whether `defer_modules` has left a part of `forward` to `Task.postprocess`.
    mean: Tensor
    inverse_std: Tensor

    def __init__(self, mean: Sequence[float] = (0, 0, 0), std: Sequence[float] = (1, 1, 1)) -> None:
        super().__init__()
        self.register_buffer("mean", 255.0 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("inverse_std", 1 / (255.0 * torch.tensor(std).view(3, 1, 1)), persistent=False)

    def extra_repr(self) -> str:
        """List the constants that are not tensors. The engine's cache key includes them."""
        return f"is_sparse={self.is_sparse}"

    def normalize_images(self, images: Tensor) -> Tensor:
        """Return `images` as normalized floats, (batch, 3, height, width)."""
        return (images.permute(0, 3, 1, 2).float() - self.mean) * self.inverse_std

    @abstractmethod
    def forward_features(self, images: Tensor) -> Activations:
        """Run the network up to its logits."""

    @abstractmethod
    def postprocess_logits(self, logits: list[Tensor], images: Tensor) -> tuple[Any, ...]:
        """Return the named tuple that `Task.postprocess` takes."""

    def forward(self, images: Tensor) -> tuple[Any, ...]:
        """Run the whole network."""
        return self.postprocess_logits(self.forward_features(images).logits, images)

    def list_deferrable_modules(self) -> list[nn.Module]:
        """Return the modules that `Task.postprocess` can run itself, at the few positions that matter."""
        return []

    def defer_modules(self, screen: dict[str, Tensor]) -> list[nn.Module]:
        """Leave deferrable modules out of `forward`, and return them. `screen` is the codebook's."""
        return []

    def list_float_modules(self) -> list[nn.Module]:
        """Return the modules that never run in int8."""
        return []

    def compute_scores(self, logits: list[Tensor]) -> Tensor:
        """Return the score of the most probable class of each prediction, (batch, ...)."""
        return logits[0].softmax(1).amax(1)

    def compute_divergence(self, student: list[Tensor], teacher: list[Tensor]) -> Tensor:
        """Return each image's KL divergence of the `student` logits from the `teacher` logits, (batch,)."""
        actual, expected = student[0].log_softmax(1), teacher[0].log_softmax(1)
        return (expected.exp() * (expected - actual)).sum(1).reshape(len(actual), -1).mean(1)

    def compute_entropy(self, logits: list[Tensor]) -> Tensor:
        """Return the mean entropy of the predictions, a scalar."""
        return -(logits[0].softmax(1) * logits[0].log_softmax(1)).sum(1).mean()


@dataclass
class Task(ABC):
    """A loaded model: `preprocess`, then `network`, then `postprocess`.

    The frames of a batch have one size. `image_size` is the longer side of the input in pixels.
    """

    task_type: ClassVar[TaskType]
    # Whether the output depends on the statistics of whole feature maps, which adaptation changes.
    pools_features: ClassVar[bool] = False
    # Whether clean frames get a graph of their own, with constant BatchNorm values. With ReLU, it is about
    # 12% faster. With SiLU it is 2% faster, which does not justify its memory and compile time.
    has_source_graph: ClassVar[bool] = True

    name: str
    network: Network = field(repr=False)
    class_names: Sequence[str] = field(repr=False)
    image_size: int

    def compute_scale(self, frame_size: Size) -> float:
        """Return the factor by which a frame of `frame_size` is resized."""
        return self.image_size / max(frame_size)

    @abstractmethod
    def compute_geometry(self, frame_size: Size) -> Geometry:
        """Return how a frame of `frame_size` maps to the network's input."""

    def preprocess(self, frames: Sequence[Frame]) -> tuple[Array, Geometry]:
        """Return the network's input for `frames`, uint8 (batch, height, width, 3), and its geometry."""
        geometry = self.compute_geometry(frames[0].shape[:2])
        return stack_arrays([self.transform_frame(frame, geometry) for frame in frames]), geometry

    def transform_frame(self, frame: Frame, geometry: Geometry) -> Frame:
        """Apply `geometry` to one frame."""
        return letterbox_frame(frame, geometry)

    def preprocess_on_device(self, frames: Tensor) -> Tensor:
        """Return the images of `preprocess` for a tensor of frames, with static shapes and no host access."""
        return transform_tensor(frames, self.compute_geometry((frames.shape[1], frames.shape[2])))

    def reduce_on_device(self, outputs: Any, input_size: Size) -> Any:
        """Return a smaller form of the network's `outputs` that `postprocess` also accepts."""
        return outputs

    @abstractmethod
    def postprocess(self, outputs: Any, geometry: Geometry, settings: Settings) -> list[Any]:
        """Return each frame's result in frame coordinates, from the network's `outputs` as numpy arrays."""
