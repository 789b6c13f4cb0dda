"""Spatial mixed models on arrays."""
