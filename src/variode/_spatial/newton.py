"""Newton's method for many small log-linear regressions at once."""

from collections.abc import Callable

import numpy as np

from variode._arrays import Floats, Indices
from variode._parallel import stoppable

_LONGEST_STEP = 2.0  # of a log rate; the quadratic approximation fails beyond it
_TOLERANCE = 1e-3  # the step that passes it is still taken, and leaves an error of about its square
_MOST_STEPS = 200


def maximise(
    derivatives: Callable[[Floats, Indices], tuple[Floats, Floats]], start: Floats, reach: Floats | float = 1.0
) -> tuple[Floats, Indices]:
    """Maximise each gene's concave log-likelihood from `start` (G, k). Return the maxima and the genes that failed.

    ``derivatives(coefficients, genes)`` gives the gradient (g, k) and information (g, k, k) of the genes that have not
    converged yet. `reach` (k) is the largest change of a log rate per unit of each coefficient.
    """
    coefficients, moving = start.copy(), np.arange(len(start))
    for _ in stoppable(range(_MOST_STEPS)):
        gradient, information = derivatives(coefficients[moving], moving)
        step = np.linalg.solve(information, gradient[:, :, None])[:, :, 0]
        length = np.abs(step * reach).max(axis=1, initial=0)
        coefficients[moving] += step / np.maximum(length / _LONGEST_STEP, 1)[:, None]
        moving = moving[length > _TOLERANCE]
        if not len(moving):
            break
    return coefficients, moving
