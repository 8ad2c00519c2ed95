"""Per-corruption BatchNorm sets for any convolutional model."""
