"""What is compared (`question`), in which cells (`study`, `samples`, `replicates`), as a list of runs (`plan`)."""
