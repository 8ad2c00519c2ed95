"""Fitting the CIM, codebooks and segmenters."""
