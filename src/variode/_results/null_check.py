"""The tables of the null check."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from variode._arrays import Floats
from variode._results.adjust import adjust_pvalues

_QUANTILES = 200


def null_tables(pvalues: Mapping[str, Floats], shapes: np.ndarray) -> dict[str, pd.DataFrame]:
    """Summarise each test's p-values (genes, domains), over all domains and by their shape."""
    summary, quantiles = [], []
    for test, p in pvalues.items():
        has_marker = (adjust_pvalues(p, "benjamini-hochberg") < 0.05).any(axis=0)
        for shape in ("all", *dict.fromkeys(shapes)):
            domains = (shapes == shape) | (shape == "all")
            tested = p[:, domains][np.isfinite(p[:, domains])]
            rates = {f"p_below_{level}": np.mean(tested < level) for level in (0.05, 0.001)}
            sizes = {"test": test, "shape": shape, "n_domains": domains.sum(), "n_tests": len(tested)}
            summary.append(sizes | rates | {"domains_with_marker": has_marker[domains].mean()})
        ordered = np.sort(p[np.isfinite(p)])
        ranks = np.unique(np.geomspace(1, len(ordered), _QUANTILES).round().astype(int))
        quantiles.append(
            pd.DataFrame({"test": test, "expected": ranks / (len(ordered) + 1), "observed": ordered[ranks - 1]})
        )
    return {"summary": pd.DataFrame(summary), "quantiles": pd.concat(quantiles, ignore_index=True)}
