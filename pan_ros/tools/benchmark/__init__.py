"""Benchmarks of every feature against the alternative that users would otherwise run."""
