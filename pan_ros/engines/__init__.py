"""Engines execute modules. An engine knows nothing of the method, and holds no state of a stream."""

import logging
from pathlib import Path

import torch

from pan_ros.engines.eager import EagerEngine
from pan_ros.engines.protocols import Engine
from pan_ros.errors import ConfigurationError

logger = logging.getLogger(__name__)

_TEGRA_RELEASE_PATH = Path("/etc/nv_tegra_release")


def resolve_torch_device(device: str) -> torch.device:
    """Return the torch device for the `device` setting."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cpu" and _TEGRA_RELEASE_PATH.exists():
            logger.warning(
                "this is a Jetson, but torch %s cannot use its GPU, so inference runs on the CPU. "
                "Install NVIDIA's build of torch: see docs/install.md", torch.__version__,
            )  # fmt: skip
    if not device.startswith("cuda"):
        return torch.device("cpu")
    index = torch.device(device).index or 0
    if index >= torch.cuda.device_count():
        raise ConfigurationError(f"device is {device}, but torch finds no such GPU: use auto or cpu")
    return torch.device("cuda", index)


def create_engine(device: str, thread_count: int = 0) -> Engine:
    """Return the engine for the `device` setting. A `thread_count` of 0 uses every core."""
    if device == "reference":
        return EagerEngine(thread_count)
    torch_device = resolve_torch_device(device)
    if torch_device.type == "cuda":
        from pan_ros.engines.cuda_graph import CudaGraphEngine

        return CudaGraphEngine(torch_device)
    from pan_ros.engines.openvino.engine import OpenVinoEngine

    return OpenVinoEngine(thread_count)
