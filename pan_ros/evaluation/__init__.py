"""Measuring accuracy and latency."""
