"""Learning a model's codebook, from synthetic corruptions of clean frames or from real frames."""
