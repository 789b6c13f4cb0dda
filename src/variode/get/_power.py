"""The power of a larger study, from a pilot."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from variode._docs import with_shared_parameters
from variode._input.table import Data, open_table
from variode._power import LEVEL, power, with_replicates
from variode._results.selection import Label, Where, label_columns, select
from variode._results.spatial_de import KIND
from variode._results.store import read_result
from variode._results.verdicts import effect_column
from variode._status import Status

_MOST_GENES = 500  # spread evenly over the standard errors, they give the mean power to within 0.002


@with_shared_parameters
def power_df(
    adata: Data,
    group: Label | Sequence[Label] | None = None,
    *,
    n_replicates: int | Sequence[int] = (3, 5, 10, 20),
    log2fc: float | Sequence[float] = (0.5, 1, 2),
    pval: float = LEVEL,
    where: Where = None,
    key: str = "spatial_de",
    table_key: str | None = None,
) -> pd.DataFrame:
    """Predict, from a test across replicates, the share of changed genes that a study of another size would find.

    The new study is taken to have the pilot's design, tissue per replicate, depth and variation between replicates.

    Parameters
    ----------
    group, where
        The comparisons, as in :func:`spatial_de_df`; by default all.
    n_replicates
        The numbers of replicates on each side. Where each replicate shows both sides, as with domains or pairs, this
        is also their number in all.
    log2fc
        The true changes. For a trend they are over the predictor's usual range, and for `values=` in their own unit.
    pval
        The p-value below which a gene counts as found. The default usually survives the correction for many genes.
    key
        The `key_added` of :func:`variode.tl.spatial_de` or :func:`variode.tl.spatial_trend`.

    Returns
    -------
    One row per comparison, `n_replicates` and `log2fc`, with `power`: the mean over the genes that the pilot tested.

    Examples
    --------
    >>> import variode as vd
    >>> pilot = vd.datasets.study(300, 60, n_patients=3)
    >>> vd.tl.spatial_de(pilot, "condition", library_key="sample")
    >>> vd.get.power_df(pilot, n_replicates=[5, 10], log2fc=1)["power"].is_monotonic_increasing
    True
    """
    sizes, changes = np.atleast_1d(n_replicates), np.atleast_1d(log2fc)
    if sizes.dtype.kind not in "iu" or not sizes.size or sizes.min() < 2:
        raise ValueError(f"n_replicates={n_replicates!r} must be whole numbers, each at least 2.")
    if changes.dtype.kind not in "iuf" or not changes.size or not np.isfinite(changes).all():
        raise ValueError(f"log2fc={log2fc!r} must be finite numbers, such as 1 for a twofold change.")
    if not 0 < pval < 1:
        raise ValueError(f"pval={pval!r} must lie between 0 and 1.")
    result = select(read_result(open_table(adata, table_key), key, kind=KIND), group, where)
    if (effect := effect_column(result.columns)) is None:
        raise ValueError(f"The test under key={key!r} has no fold change. Run it without joint= or shape=.")
    is_tested = result.has_status(Status.OK) & (result.runs["n_replicates"].to_numpy() > 0)
    if not is_tested.any():
        raise ValueError(
            f"The test under key={key!r} did not compare replicates, so it does not show how they vary. "
            "Run it on at least two animals or patients, with replicate_key=."
        )
    rows = []
    for number in np.flatnonzero(is_tested.any(axis=0)):
        run = result.runs.iloc[number]
        error, dof = (result.columns[name][is_tested[:, number], number] for name in (f"{effect}_se", "dof"))
        chosen = np.argsort(error)[(np.arange(n := min(len(error), _MOST_GENES)) * 2 + 1) * len(error) // (2 * n)]
        error = error[chosen] * (run["along_high"] - run["along_low"] if "along_low" in run else 1)
        n_sides = 2 if run["design"] == "unpaired" else 1
        n_now = run.get("n_per_side", run["n_replicates"] / n_sides)  # earlier formats lack it
        for size, change in product(sizes.tolist(), changes.tolist()):
            planned = with_replicates(error, dof[chosen], n_now, size, n_sides * size - run["n_replicates"])
            found = {"n_replicates": size, "log2fc": change, "power": power(change, *planned, pval).mean()}
            rows.append(run[label_columns(result.runs)].to_dict() | found)
    return pd.DataFrame(rows)
