"""From a question and a study to the comparisons that answer it, and the cells and replicates behind each."""
