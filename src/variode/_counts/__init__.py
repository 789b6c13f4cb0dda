"""Poisson, negative binomial and zero-inflated fits per gene, on arrays."""
