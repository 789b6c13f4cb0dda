"""From single samples to one answer: effects, pooled sections and replicates."""
