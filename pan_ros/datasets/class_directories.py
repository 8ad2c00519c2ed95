"""One directory per class: ImageNet and, nested in further directories, ImageNet-C and OpenLORIS."""

from functools import partial
from pathlib import Path

from pan_ros.conditions import CLEAN, CONDITIONS
from pan_ros.datasets.base import Dataset, DatasetQuery, Sample
from pan_ros.datasets.discovery import find_child, find_split_directory
from pan_ros.errors import ConfigurationError
from pan_ros.media.images import IMAGE_SUFFIXES, list_files, read_image
from pan_ros.task_type import TaskType


def read_dataset(root: Path, query: DatasetQuery) -> Dataset | None:
    """Read each image's parent directory as its class, and the ancestors as its condition (`fog-3`)."""
    if not root.is_dir() or query.task_type not in (None, TaskType.CLASSIFIER):
        return None
    if not find_split_directory(root, query.split) and (
        query.split or (find_child(root, "train") and find_child(root, "test"))
    ):
        raise ConfigurationError(
            f"{root} has no directory for the split {query.split or 'val'}: name one with --split"
        )
    root = find_split_directory(root, query.split) or root
    images = list_files(root, IMAGE_SUFFIXES)
    if not images or any(image.parent == root for image in images):
        return None
    labels = {name: index for index, name in enumerate(sorted({image.parent.name for image in images}))}
    samples = []
    for image in images:
        ancestors = (root.name, *image.relative_to(root).parts[:-2])
        corruption = next((part for part in ancestors if part == CLEAN or part in CONDITIONS), "")
        condition = "-".join(ancestors[ancestors.index(corruption) if corruption else 1 :])
        label, read_frame = labels[image.parent.name], partial(read_image, image)
        name = str(image.relative_to(root))
        samples.append(Sample(name, read_frame, label=label, condition=condition, corruption=corruption))
    return Dataset(root.name, TaskType.CLASSIFIER, list(labels), samples)
