"""The covariance of a field over a sample, and regression under it."""
