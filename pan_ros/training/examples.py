"""Generating training examples on every core."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from tqdm import tqdm

from pan_ros.parallel import parallel_map
from pan_ros.results import Array


def generate_examples(
    create_example: Callable[[Generator], Sequence[Array]], count: int, seed: int, device: torch.device
) -> list[Tensor]:
    """Call `create_example` `count` times, each with its own generator, and stack each output on `device`."""
    stacks: list[Array] = []
    examples = parallel_map(create_example, (np.random.default_rng([seed, index]) for index in range(count)))
    for index, example in enumerate(tqdm(examples, "generating examples", total=count, mininterval=1)):
        stacks = stacks or [np.empty((count, *array.shape), array.dtype) for array in example]
        for stack, array in zip(stacks, example, strict=True):
            stack[index] = array
    return [torch.from_numpy(stack).to(device) for stack in stacks]


def create_generator() -> Generator:
    """Return a numpy generator seeded from torch's, which each training step seeds."""
    return np.random.default_rng(int(torch.randint(2**62, ())))
