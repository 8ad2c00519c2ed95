"""Batches and nested tuples of numpy arrays or torch tensors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pan_ros.results import Array

ArrayT = TypeVar("ArrayT", Array, Tensor)  # numpy on the host, torch inside a module.
TreeT = TypeVar("TreeT")  # Nested tuples, named tuples and dicts. Any other value is a leaf.


def map_tree(function: Callable[..., Any], tree: TreeT, *other_trees: Any) -> TreeT:
    """Apply `function` to each leaf of `tree`, with the corresponding leaves of `other_trees`."""
    result: Any
    if isinstance(tree, dict):
        result = {key: map_tree(function, tree[key], *[other[key] for other in other_trees]) for key in tree}
    elif isinstance(tree, tuple):
        items = [map_tree(function, *children) for children in zip(tree, *other_trees, strict=True)]
        result = type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    else:
        result = function(tree, *other_trees)
    return result  # type: ignore[no-any-return]


def flatten_tree(tree: Any) -> list[Any]:
    """Return the leaves of `tree` in order."""
    leaves: list[Any] = []
    map_tree(leaves.append, tree)
    return leaves


def unflatten_tree(template: TreeT, leaves: Iterable[Any]) -> TreeT:
    """Return a tree with the structure of `template` that holds `leaves`."""
    iterator = iter(leaves)
    return map_tree(lambda _: next(iterator), template)


def create_template(named_tuple: Any) -> Any:
    """Return an instance of the flat named tuple class `named_tuple`, with None in every field."""
    return named_tuple(*[None] * len(named_tuple._fields))


def stack_arrays(arrays: Sequence[Array]) -> Array:
    """Stack `arrays` along a new batch axis. A single contiguous array is not copied."""
    return np.ascontiguousarray(arrays[0][None]) if len(arrays) == 1 else np.stack(arrays)


def resize_tensor(
    images: Tensor, size: tuple[int, int], mode: str = "bilinear", antialias: bool = False
) -> Tensor:
    """Resize uint8 `images` of shape (batch, height, width, 3) to `size`, a height and a width.

    The defaults give `cv2.resize`'s pixels, and `antialias` Pillow's, to within rounding.
    """
    if images.shape[1:3] == size:
        return images
    resized = functional.interpolate(images.permute(0, 3, 1, 2).float(), size, mode=mode, antialias=antialias)
    return resized.round_().clamp_(0, 255).to(torch.uint8).permute(0, 2, 3, 1)
