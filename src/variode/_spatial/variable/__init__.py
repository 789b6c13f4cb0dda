"""Spatially variable genes: score tests of a field against none."""
