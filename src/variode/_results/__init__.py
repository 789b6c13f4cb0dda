"""Multiple-testing correction, and the one place where results are written and read back."""
