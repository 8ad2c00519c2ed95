"""The forward pass of a YOLO model, up to its raw head."""

from typing import Any, Generic

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import NamedTuple

from pan_ros.tasks.base import Activations, Network
from pan_ros.tasks.detection.head import HEAD_KINDS, HeadFormat
from pan_ros.tasks.detection.prototypes import fuse_prototype_upsampling
from pan_ros.tasks.detection.screen import AnchorScreen
from pan_ros.tasks.detection.sparse import SparseOutputs, is_plain_branch, measure_affines
from pan_ros.tensors import ArrayT

_ENTROPY_ANCHOR_COUNT = 100
_GRAY_WEIGHTS = (0.299, 0.587, 0.114)  # OpenCV's, which ultralytics converts with.


class YoloOutputs(NamedTuple, Generic[ArrayT]):
    """The head's values at every anchor."""

    max_logit: ArrayT  # (batch, anchors)
    class_logits: ArrayT  # (batch, anchors, classes)
    # Each (batch, anchors, values). First the box logits: 4 * bins, or with one bin the distance to each
    # side in strides. Then the extra values, if the head has any.
    branches: tuple[ArrayT, ...]
    prototypes: tuple[ArrayT, ...] = ()  # A mask head has one, (batch, rows, columns, channels).


def _run_branch(levels: nn.ModuleList, features: list[Tensor]) -> Tensor:
    """Return all levels' logits, (batch, values, anchors), stored anchor by anchor as decoding reads them."""
    maps = [level(x).permute(0, 2, 3, 1).flatten(1, 2) for level, x in zip(levels, features, strict=True)]
    return torch.cat(maps, 1).transpose(1, 2)


class YoloNetwork(Network):
    """The backbone, the neck and the head of ultralytics' `model`. Boxes are decoded in postprocessing."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        *body, head = model.model
        self.body = nn.ModuleList(body)
        self.input_indices: list[int | list[int]] = [layer.f for layer in body]
        self.head_indices: list[int] = head.f
        self.box_heads, self.class_heads = head.cv2, head.cv3
        self.extra_heads: Any = getattr(head, "cv4", None)
        if hasattr(head, "cv4_kpts"):  # YOLO26 keeps the last layer of its key point branch apart.
            pairs = zip(head.cv4, head.cv4_kpts, strict=True)
            self.extra_heads = nn.ModuleList(nn.Sequential(*layers, last) for layers, last in pairs)
        self.prototype_head: Any = getattr(head, "proto", None)
        if hasattr(self.prototype_head, "semseg"):
            head.proto.semseg = None  # Only training uses it.
        if self.prototype_head is not None:
            fuse_prototype_upsampling(self.prototype_head)
        name = type(head).__name__
        self.head_format = HeadFormat(
            HEAD_KINDS[name], name.endswith("26"), tuple(getattr(head, "kpt_shape", ()))
        )
        self.strides = tuple(int(stride) for stride in head.stride)
        self.channel_count: int = next(x for x in self.body.modules() if isinstance(x, nn.Conv2d)).in_channels
        self.screen: AnchorScreen | None = None

    @property
    def regression_branches(self) -> list[nn.ModuleList]:
        """The box branch, then the branch of the extra values if any. Each has a module per level."""
        return [self.box_heads, *filter(None, [self.extra_heads])]

    @property
    def can_screen(self) -> bool:
        """Whether the class branch can run at single anchors. The depthwise one of YOLO11 on is cheap."""
        return is_plain_branch(self.class_heads)

    def list_deferrable_modules(self) -> list[nn.Module]:
        """Return the branches that can run at single anchors."""
        if not all(map(is_plain_branch, self.regression_branches)):
            return []
        return [*self.regression_branches, *[self.class_heads] * self.can_screen]

    def defer_modules(self, screen: dict[str, Tensor]) -> list[nn.Module]:
        """Make `forward` return `SparseOutputs`. The class branch is deferred only if there is a `screen`."""
        if not self.list_deferrable_modules():
            return []
        self.is_sparse = True
        if screen:
            self.screen = self.create_screen().eval().requires_grad_(False)
            self.screen.load_state_dict(screen)
        return [*self.regression_branches, *[self.class_heads] * bool(screen)]

    def create_screen(self) -> AnchorScreen:
        """Return a screen for this network's neck, with random weights."""
        return AnchorScreen([level[0].conv.in_channels for level in self.class_heads])

    def normalize_images(self, images: Tensor) -> Tensor:
        """Convert to gray too, for a model with one input channel."""
        if self.channel_count == 3:
            return super().normalize_images(images)
        red, green, blue = (
            weight * x for weight, x in zip(_GRAY_WEIGHTS, images.float().unbind(3), strict=True)
        )
        return (red + green + blue).round()[:, None] / 255

    def _run_neck(self, images: Tensor) -> list[Tensor]:
        maps = [self.normalize_images(images)]

        def get_map(layer_index: int) -> Tensor:
            return maps[layer_index if layer_index < 0 else layer_index + 1]

        for layer, indices in zip(self.body, self.input_indices, strict=True):
            maps.append(layer(get_map(indices) if isinstance(indices, int) else [*map(get_map, indices)]))
        return [*map(get_map, self.head_indices)]

    def _compute_prototypes(self, features: list[Tensor]) -> tuple[Tensor, ...]:
        if self.prototype_head is None:
            return ()
        return (
            self.prototype_head(features if self.head_format.is_yolo26 else features[0]).permute(0, 2, 3, 1),
        )

    def forward_features(self, images: Tensor) -> Activations:
        """Return the neck's maps, and the logits: boxes, classes, then any extra values and prototypes.

        All but the prototypes are (batch, values, anchors).
        """
        features = self._run_neck(images)
        boxes, *extras = (_run_branch(branch, features) for branch in self.regression_branches)
        classes = _run_branch(self.class_heads, features)
        return Activations(features, [boxes, classes, *extras, *self._compute_prototypes(features)])

    def postprocess_logits(self, logits: list[Tensor], images: Tensor) -> YoloOutputs[Tensor]:
        """Put the anchors on axis 1, and add each anchor's largest class logit."""
        boxes, classes, *extras = (values.transpose(1, 2) for values in logits[:3])
        return YoloOutputs(classes.amax(2).float(), classes, (boxes, *extras), tuple(logits[3:]))

    def forward(self, images: Tensor) -> tuple[Any, ...]:
        """Return `YoloOutputs`, or `SparseOutputs` after `defer_modules`."""
        if not self.is_sparse:
            return super().forward(images)
        features, branches = self._run_neck(images), self.regression_branches
        class_logits: tuple[Tensor, ...] = ()
        if self.screen is None:
            class_logits = (_run_branch(self.class_heads, features).transpose(1, 2),)
            max_logit = class_logits[0].amax(2).float()
        else:
            max_logit, branches = self.screen(features), [*branches, self.class_heads]
        maps = tuple(x.permute(0, 2, 3, 1) for x in features)
        affines = measure_affines(branches, len(images))
        return SparseOutputs(max_logit, class_logits, maps, affines, self._compute_prototypes(features))

    def list_float_modules(self) -> list[nn.Module]:
        """Return a depthwise class branch. It is cheap, and in int8 it lowers the scores."""
        return [] if self.can_screen else [self.class_heads]

    def compute_scores(self, logits: list[Tensor]) -> Tensor:
        """Return each anchor's highest score."""
        return logits[1].amax(1).sigmoid()

    def compute_divergence(self, student: list[Tensor], teacher: list[Tensor]) -> Tensor:
        """Return the class scores' divergence, plus that of the boxes weighted by the teacher's score."""
        (student_boxes, student_classes), (teacher_boxes, teacher_classes) = student[:2], teacher[:2]
        scores = teacher_classes.sigmoid()
        cross_entropy = functional.binary_cross_entropy_with_logits
        class_error = cross_entropy(student_classes, scores, reduction="none")
        class_error = class_error - cross_entropy(teacher_classes, scores, reduction="none")
        actual, expected = student_boxes.unflatten(1, (4, -1)), teacher_boxes.unflatten(1, (4, -1))
        if actual.shape[2] == 1:  # The head gives distances, not distributions over them.
            box_error = functional.smooth_l1_loss(actual, expected, reduction="none").mean((1, 2))
        else:
            box_error = (
                (expected.softmax(2) * (expected.log_softmax(2) - actual.log_softmax(2))).sum(2).mean(1)
            )
        weight = scores.amax(1)
        divergence = (class_error.sum((1, 2)) + (box_error * weight).sum(1)) / (weight.sum(1).mean() + 1)
        return divergence + self.compute_extra_divergence(student, teacher)

    def compute_extra_divergence(self, student: list[Tensor], teacher: list[Tensor]) -> Tensor:
        """Return each image's error in the extra values and the prototypes: 0 for a box head."""
        weight = teacher[1].sigmoid().amax(1)
        error = torch.zeros_like(weight[:, 0])
        if self.extra_heads is not None:
            anchor_error = functional.smooth_l1_loss(student[2], teacher[2], reduction="none").mean(1)
            error = (anchor_error * weight).sum(1) / (weight.sum(1).mean() + 1)
        if self.prototype_head is not None:
            error = error + (student[3] - teacher[3]).square().mean((1, 2, 3)) / teacher[3].square().mean()
        return error

    def compute_entropy(self, logits: list[Tensor]) -> Tensor:
        """Return the entropy of the highest-scoring anchors. Nearly all others are certain background."""
        max_logit = logits[1].amax(1).flatten()
        max_logit = max_logit.topk(min(_ENTROPY_ANCHOR_COUNT, len(max_logit))).values
        return functional.binary_cross_entropy_with_logits(max_logit, max_logit.sigmoid())
