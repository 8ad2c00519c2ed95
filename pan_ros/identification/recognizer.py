"""Recognizing a user's own condition from the CIM's features, without changing the CIM."""

import torch
from torch import Tensor, nn

CUSTOM_SEVERITY = 0.5  # A recognizer estimates no severity, so every frame gets this one.
_BOUNDARY_SHARPNESS = 20.0


class Recognizer(nn.Module):
    """Accepts features that a linear classifier accepts, and that lie within the condition's ellipsoid.

    The classifier separates the condition from the others that it was trained with. The ellipsoid
    rejects the scenes that it never saw.
    """

    weight: Tensor
    bias: Tensor
    center: Tensor
    whitening: Tensor  # Maps the ellipsoid to the unit sphere.

    def __init__(self, name: str, feature_count: int) -> None:
        super().__init__()
        self.name = name
        self.register_buffer("weight", torch.zeros(feature_count))
        self.register_buffer("bias", torch.zeros(()))
        self.register_buffer("center", torch.zeros(feature_count))
        self.register_buffer("whitening", torch.eye(feature_count))

    def compute_distance(self, features: Tensor) -> Tensor:
        """Return the Mahalanobis distance of `features`, (batch, features). It is 1 on the ellipsoid."""
        return ((features - self.center) @ self.whitening).square().sum(1).sqrt()

    def forward(self, features: Tensor) -> Tensor:
        """Return the probability of the condition, (batch,)."""
        logit = (features * self.weight).sum(1) + self.bias
        return torch.minimum(logit, _BOUNDARY_SHARPNESS * (1 - self.compute_distance(features))).sigmoid()
