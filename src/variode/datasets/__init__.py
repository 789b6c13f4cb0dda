"""Seeded simulations of tissue whose truth is known."""

from variode.datasets._gene_sets import gene_sets
from variode.datasets._study import study
from variode.datasets._tissue import tissue

__all__ = ["gene_sets", "study", "tissue"]
