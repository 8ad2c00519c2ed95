"""Synthetic corruptions and camera effects."""
