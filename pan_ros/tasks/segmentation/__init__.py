"""Semantic segmentation with DeepLab models."""
