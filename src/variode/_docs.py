"""The descriptions of the parameters that several public functions share, each written once."""

import inspect
import re
from collections.abc import Callable

_SHARED = """\
adata
    An AnnData, or a SpatialData with `table_key`.
within
    Obs columns; the test is repeated inside each combination of their labels.
values
    Test these numbers in place of the genes: an obsm table or obs columns of pathway scores, module scores or
    protein intensities. The table then has a `difference` in their own unit, where genes have `log2fc`.
proportions
    For spots that mix cells: the `obsm` table of each cell type's share or abundance, as RCTD, cell2location or
    Tangram estimate it. Each gene is then tested inside each type, named in the column `cell_type`, so that a
    change of composition alone is no discovery. See :doc:`/mixed-spots`.
unlisted_types
    With `proportions`, whether to look for cell types that the table lacks, and fit them beside the listed ones.
method
    `"rate"` compares counts per depth. `"lmm"` is the mixed model of Ospina et al. (2024) on log-normalised values.
covariance
    How the field's correlation falls with distance; :func:`variode.tl.variogram` helps to choose.
covariates
    Obs columns, numeric or categorical, and obsm tables to adjust for, whether per cell or per sample.
library_key
    The obs column of sections. Each has its own coordinates, baseline and variance; effects are pooled over them.
    By default, a column with a name such as `sample` whose parts evidently are separate sections.
replicate_key
    The obs column of animals or patients. They become the observations, so that the claim is about the population.
    For animals that are numbered anew in each arm, list both columns. Where whole samples are compared, they are
    recognised by default, as :doc:`/methods-input` describes; `False` says that there are none.
condition_key
    An obs column of conditions. The test is then whether each group's effect differs between them, and `log2fc` is
    the effect in `condition` less that in `reference_condition`.
reference_condition
    The condition that the others are set against; by default the first.
cell_type_key
    The obs column of segmented cells' types. Adds `spillover`, the share of each effect that neighbours'
    transcripts explain, and takes the genes that they explain out of the discoveries. By default it is a column of
    `within` whose labels mingle as cell types do, if there is one; `False` turns the screen off.
layer
    The layer with the counts; `X` by default. Log-normalised counts give the same answer.
library_size
    The obs column of depth, or of any other exposure. By default, each cell's total over all genes; where changed
    genes would shift the others, `method="rate"` follows the genes that do not change instead.
background
    Whether to even out each segment's unspecific counts, as GeoMx needs, or the obs column with its mean count of a
    negative probe. By default this is done where negative probes or the weakest genes show such a background.
spatial_key
    The obsm key of the coordinates, in two or three columns and any unit.
table_key
    The table of a SpatialData.
mask_obs
    The cells to use, as a boolean array or the name of a boolean obs column.
mask_var
    The genes to use, as a boolean array or the name of a boolean var column.
corr_method
    The correction behind `pval_adj`, made over the genes of each comparison: `"benjamini-hochberg"`,
    `"bonferroni"`, or a method of :func:`statsmodels.stats.multitest.multipletests`.
rng
    A seed or a generator.
key
    The `key_added` of the call that stored the result.
group
    The group or groups to return; by default all.
where
    The labels to keep, one or several, by their column: ``{"within": "T cell"}`` or ``{"reference": "L2"}``.
key_added
    Where to store the result.
copy
    Return the table and write nothing.
n_jobs
    Number of threads; by default every core. Results do not depend on it.
show_progress_bar
    Whether long work shows a progress bar.
"""
_PARAMETERS = re.compile(r"(?<=Parameters\n-{10}\n).*?(?=\n\n\w+\n-{3,}\n|\Z)", re.DOTALL)


def with_shared_parameters[F: Callable[..., object]](function: F) -> F:
    """Add the parameters that a numpydoc docstring leaves out, and put all in the order of the signature."""
    doc = inspect.getdoc(function)
    if doc is not None and (section := _PARAMETERS.search(doc)):  # `python -OO` removes docstrings
        described = _by_name(_SHARED) | _by_name(section.group())
        entries = dict.fromkeys(described[name] for name in inspect.signature(function).parameters)
        function.__doc__ = doc[: section.start()] + "\n".join(entries) + doc[section.end() :]
    return function


def _by_name(section: str) -> dict[str, str]:
    """Map each name to its entry, which may describe several."""
    entries = re.split(r"\n(?=\S)", section.strip())
    return {name: entry for entry in entries for name in entry.partition("\n")[0].split(", ")}
