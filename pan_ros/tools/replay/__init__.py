"""Replaying a bag through the PAN node, and scoring the results."""
