"""The demo: a camera node, the PAN node, and a video of the results."""
