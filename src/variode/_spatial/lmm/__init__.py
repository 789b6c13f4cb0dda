"""The restricted likelihood behind `method="lmm"`, at the resolution of single cells."""
