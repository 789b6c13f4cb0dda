"""Runs work over the count matrix, block by block, wherever it is held: in memory, on disk or on a cluster."""
