"""Perception that adapts to fog, darkness, blur and noise."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pan_ros.errors import PanError

if TYPE_CHECKING:
    from pan_ros.perception import Perception
    from pan_ros.training.padain import add_padain, remove_padain

__version__ = "0.2.0"
__all__ = ["PanError", "Perception", "add_padain", "remove_padain"]

# Launch files import the settings in a Python that may have no torch.
_LAZY = {
    "Perception": "pan_ros.perception",
    "add_padain": "pan_ros.training.padain",
    "remove_padain": "pan_ros.training.padain",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'pan_ros' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
