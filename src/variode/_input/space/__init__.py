"""Positions and images."""
