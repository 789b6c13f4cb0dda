"""The names in a stored result of the count models."""

KIND = "zero_inflation_test"
STATUSES = ("ok", "no counts", "did not converge")
FITTED, NO_COUNTS, FAILED = range(len(STATUSES))
#: The `group` of a run over every cell.
ALL_CELLS = "all cells"
#: The `scope` of a run. The last two are what the first two are compared with.
TISSUE, GROUP, NO_COVARIATES, SHUFFLED = "tissue", "group", "no covariates", "shuffled"
SAMPLE_MOMENTS = ("mean", "variance", "zero_fraction")
