"""Checks on a test: neighbours' transcripts, variograms and blind domains. Arrays only."""
