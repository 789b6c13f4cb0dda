"""Every tuning constant of the default test. `benchmarks/constants.py` halves and doubles each number."""

import numpy as np

# Tiles

#: The usual number of tiles. A large section has the root of its number of cells, which keeps a gene's cost linear.
TILES = 256
#: The set-up grows with the cube of the number of tiles.
MOST_TILES = 1024
#: Tiles are this many times smaller at a border, where the edge test takes its evidence.
FINER_AT_BORDERS = 2.0
#: That factor rises to this one with the number of tiles, so that a large section's extra tiles go to its borders.
FINEST_AT_BORDERS = 16.0
#: Tiles ignore a numeric predictor if their means keep this share of its variance.
SMOOTH_PREDICTOR = 0.7
#: Otherwise a tile spans at most this many standard deviations of the predictor.
PREDICTOR_STEP = 1.25
#: Tiles are cut along this many compact regions to find their covariance, and along twice as many for a trend.
REGIONS = 32

# Logarithms

#: Added to a tile's count. The scale is linear below it, which suits counting noise, and logarithmic above it.
OFFSET = 5.0

# The prior over fields

#: Each kind of field's share of variance at five ranges, from a quarter of the tile spacing to the diameter. Modes
#: and weights are derived from the first kind, which has every range.
RANGE_SHARES = np.array(
    [
        [0.15, 0.15, 0.1, 0.1, 0.5],
        [0.4, 0, 0, 0, 0.6],
        [0, 0, 0, 0.3, 0.7],
        [0.8, 0, 0, 0.2, 0],
        [1, 0, 0, 0, 0],
        [0, 1, 0, 0, 0],
        [0, 0, 1, 0, 0],
    ]
)
#: A field with one range underestimates long-range variance, so it gets these prior odds beside the others.
SINGLE_RANGE_ODDS = 0.15
#: The prior median of a field's standard deviation, on the log scale.
TYPICAL_FIELD = 0.25
#: The same for signed values, in units of the standard deviation between neighbouring cells.
TYPICAL_SIGNED_FIELD = 0.3
#: The variance between cells only approximates the noise of tiles, so it counts as at most this many observations.
NOISE_DOF = 100

# The grid

#: The weakest field adds this share of the noise to its strongest mode.
WEAKEST_FIELD = 0.25
#: The strongest field adds this many times the noise to its median mode.
STRONGEST_FIELD = 60.0
#: The step between the strengths of the grid, in the logarithm of the variance.
STRENGTH_STEP = 0.75
#: The number of strengths for which a contrast's weights are solved. Those of every point are blends of them.
FILTERS = 3
#: Modes whose log variances lie within this of each other are treated alike.
BAND_WIDTH = 0.4

# The three tests

#: The slope test's blur: a standard deviation, as a share of the section's width.
BLUR = 0.04
#: The shares of the error rate that go to the slope and level tests. The edge test has the rest.
SLOPE_SHARE, LEVEL_SHARE = 0.15, 0.1
#: For a gene with heavy tails, a contrast has this many degrees of freedom, and one for each tile that carries it.
BORDER_DOF = 10.0
#: A score is at most this many times that of the test which takes cells to be independent.
MOST_GAIN = 1.25

# Several sections

#: The field that sections share along one border may be this many times what they share on average.
MOST_SHARED = 3.0
#: This share of the genes may be markers without being taken for a shared field.
MOST_MARKERS = 0.25
#: Abundant genes share more field, so genes are taken in bins of abundance, each large enough for a steady estimate.
MOST_BINS, GENES_PER_BIN = 4, 500
