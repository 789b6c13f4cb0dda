"""Moved to `variode._adjust`."""

from variode._adjust import adjust_pvalues, check_correction

__all__ = ["adjust_pvalues", "check_correction"]
