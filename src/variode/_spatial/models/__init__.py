"""The models, each of which scores the comparisons of one sample."""
