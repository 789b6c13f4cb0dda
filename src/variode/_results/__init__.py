"""The one place where results are written and read back."""
