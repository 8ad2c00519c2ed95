"""Datasets in their published layouts. Each layout has one reader module."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from pan_ros.datasets.base import Dataset, DatasetQuery
from pan_ros.errors import ConfigurationError

# The modules that define `read_dataset`, which returns None for another layout. The most specific come first.
# They are imported on demand, so that importing `frame_sources` or `base` does not load their libraries.
_READER_MODULES = (
    "bag", "exdark", "acdc", "cityscapes", "camvid", "voc", "cifar_c", "coco", "yolo", "class_directories",
    "unlabeled",
)  # fmt: skip


def open_dataset(source: str, query: DatasetQuery) -> Dataset:
    """Detect the layout of the path `source`, and read the part that `query` selects."""
    root = Path(source).expanduser()
    if not root.exists():
        raise ConfigurationError(f"{source}: no such file or directory")
    readers = (import_module(f"{__name__}.{name}") for name in _READER_MODULES)
    dataset: Dataset = next(filter(None, (reader.read_dataset(root, query) for reader in readers)))
    if query.task_type and dataset.task_type and dataset.task_type != query.task_type:
        raise ConfigurationError(
            f"{source} is labeled for a {dataset.task_type}, not for a {query.task_type}"
        )
    if query.conditions:
        available = {sample.condition for sample in dataset.samples}
        if missing := set(query.conditions) - available:
            available_names = ", ".join(sorted(available - {""})) or "none"
            raise ConfigurationError(
                f"{source} has no condition {', '.join(sorted(missing))}. It has: {available_names}"
            )
        dataset = replace(
            dataset, samples=[sample for sample in dataset.samples if sample.condition in query.conditions]
        )
    if not dataset.samples:
        raise ConfigurationError(
            f"{source} has no usable images" + (f" in the split {query.split}" if query.split else "")
        )
    return dataset
