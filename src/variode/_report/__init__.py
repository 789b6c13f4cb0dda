"""Results in words: summaries, explanations and methods paragraphs, for readers with one course in statistics."""
