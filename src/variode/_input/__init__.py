"""The only route from a user's object to the numerics: checked labels, coordinates, covariates and counts."""
