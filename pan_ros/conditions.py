"""The registry of the conditions that a frame can be in."""

from dataclasses import dataclass
from typing import Literal

CLEAN = "clean"
UNKNOWN = "unknown"
LEVELS = 5  # Severity levels run from 1 to this, as in ImageNet-C.


@dataclass(frozen=True)
class Condition:
    """A corruption that can be synthesized.

    Attributes:
        name: Its name in flags, results and stored files.
        family: Its category, as ImageNet-C groups them.
        alexnet_error: AlexNet's top-1 error in percent, which normalizes mCE (Hendrycks and Dietterich,
            2019). None unless it is one of ImageNet-C's 15 test corruptions.
        is_held_out: Whether it is one of ImageNet-C's validation corruptions, which nothing trains on.
        variant_of: The CIM class that it belongs to, if it is not a class of its own.
    """

    name: str
    family: Literal["noise", "blur", "weather", "digital"]
    alexnet_error: float | None = None
    is_held_out: bool = False
    variant_of: str | None = None

    @property
    def is_imagenet_c(self) -> bool:
        """Whether it is one of ImageNet-C's 15 test corruptions."""
        return self.alexnet_error is not None


# The order sets the class indices of a newly trained CIM or codebook.
CONDITIONS = {
    condition.name: condition
    for condition in (
        Condition("gaussian_noise", "noise", alexnet_error=88.6),
        Condition("shot_noise", "noise", alexnet_error=89.4),
        Condition("impulse_noise", "noise", alexnet_error=92.3),
        Condition("defocus_blur", "blur", alexnet_error=82.0),
        Condition("glass_blur", "blur", alexnet_error=82.6),
        Condition("motion_blur", "blur", alexnet_error=78.6),
        Condition("zoom_blur", "blur", alexnet_error=79.8),
        Condition("snow", "weather", alexnet_error=86.7),
        Condition("frost", "weather", alexnet_error=82.7),
        Condition("fog", "weather", alexnet_error=81.9),
        Condition("brightness", "weather", alexnet_error=56.5),
        Condition("contrast", "digital", alexnet_error=85.3),
        Condition("elastic_transform", "digital", alexnet_error=64.6),
        Condition("pixelate", "digital", alexnet_error=71.8),
        Condition("jpeg_compression", "digital", alexnet_error=60.7),
        Condition("haze", "weather", variant_of="fog"),
        Condition("dark", "weather"),
        Condition("rain", "weather"),
        Condition("speckle_noise", "noise", is_held_out=True),
        Condition("gaussian_blur", "blur", is_held_out=True),
        Condition("spatter", "weather", is_held_out=True),
        Condition("saturate", "digital", is_held_out=True),
    )
}

IMAGENET_C = tuple(name for name, condition in CONDITIONS.items() if condition.is_imagenet_c)
HELD_OUT = tuple(name for name, condition in CONDITIONS.items() if condition.is_held_out)
# The CIM's classes, apart from CLEAN and UNKNOWN.
CORRUPTIONS = tuple(
    name for name, condition in CONDITIONS.items() if not (condition.is_held_out or condition.variant_of)
)
NOISES = tuple(name for name in CORRUPTIONS if CONDITIONS[name].family == "noise")
BLURS = tuple(name for name in CORRUPTIONS if CONDITIONS[name].family == "blur")


def get_cim_class(name: str) -> str | None:
    """Return the bundled CIM's class for the condition `name`, or None if it has no such class."""
    if name == CLEAN or name in CORRUPTIONS:
        return name
    return CONDITIONS[name].variant_of if name in CONDITIONS else None
