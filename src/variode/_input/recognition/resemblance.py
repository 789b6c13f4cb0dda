"""Whether the samples that share a label resemble each other over genes, as the sections of one individual do."""

from typing import NamedTuple, Self

import numpy as np

from variode._arrays import Floats, Indices, Mask, centred, ratio

_N_GENES = 500  # the best counted; the others add mostly counting noise
_STANDARD_ERRORS = 3


class Pairs(NamedTuple):
    """Pairs of samples: their numbers, the `distance` between their profiles, and whether they share a setting."""

    first: Indices
    second: Indices
    distance: Floats
    in_one_setting: Mask

    @classmethod
    def compare(cls, sums: Floats, samples: Indices, setting: Indices, numbers: Floats) -> Self:
        """Compare the `samples`, whose gene `sums` are given, after removing the design's effects.

        `setting` is each sample's combination of the design's labels, and `numbers` has its numeric columns.
        """
        setting, numbers = setting[samples], centred(numbers, setting)[samples]
        shares = ratio(np.nan_to_num(sums, posinf=0, neginf=0), np.abs(sums).sum(axis=1, keepdims=True))
        genes = np.argsort(-np.abs(shares).mean(axis=0), kind="stable")[:_N_GENES]
        residuals = centred(np.cbrt(shares[:, genes]), setting)  # the cube root evens variances, and allows zeros
        residuals -= numbers @ np.linalg.lstsq(numbers, residuals)[0]
        residuals = ratio(residuals, residuals.std(axis=0))
        residuals -= residuals.mean(axis=1, keepdims=True)
        residuals = ratio(residuals, np.linalg.norm(residuals, axis=1, keepdims=True))
        first, second = np.triu_indices(len(samples), 1)
        distance = 1 - (residuals @ residuals.T)[first, second]
        return cls(samples[first], samples[second], distance, setting[first] == setting[second])

    def sharing(self, codes: Indices) -> Mask:
        """Mark the pairs that have one code."""
        return np.asarray(codes[self.first] == codes[self.second])

    def resemblance(self, chosen: Mask, unrelated: Mask) -> float:
        """Return a lower confidence limit of the share of variance that the `chosen` pairs have in common.

        Each is set against the `unrelated` pairs of its kind: those within a setting, or those across settings.
        """
        closeness, variance = [], 0.0
        for kind in (self.in_one_setting, ~self.in_one_setting):
            baseline = self.distance[unrelated & kind]
            if len(baseline) > 1 and baseline.mean() > 0:
                closeness += list(1 - self.distance[chosen & kind] / baseline.mean())
                variance += (chosen & kind).sum() * baseline.var(ddof=1) / baseline.mean() ** 2
        if not closeness:
            return -np.inf
        return float(np.mean(closeness) - _STANDARD_ERRORS * np.sqrt(variance) / len(closeness))
