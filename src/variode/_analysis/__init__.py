"""The steps of each tool, from its checked inputs through the numerics to its result."""
