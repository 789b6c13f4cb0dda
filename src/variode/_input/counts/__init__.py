"""The response and its depth: which matrix, what it holds, and sums over it."""
