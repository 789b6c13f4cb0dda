"""Labels made from the tested counts: find them again without a fold of the genes. Arrays only."""
