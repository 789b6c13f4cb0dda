"""What is compared: groups of labels, or a numeric predictor."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Floats, Mask
from variode._input.columns.labels import Labels, read_labels
from variode._input.columns.outliers import clip_outliers
from variode._input.table import as_numbers, in_memory, obs_column
from variode._kinds import Kind
from variode._notes import note, note_left_out
from variode._wording import suggestion

MAX_GROUPS = 500  # a column with more is nearly always an id or a measurement
MAX_PAIRS = 1000  # each pair has a set-up of its own, of some 20 ms
REST: tuple[int, ...] = ()
_SQUIDPY_DISTANCES = "design_matrix"

#: The obs columns that a question is about, by name. The one under test comes first.
type Columns = Mapping[str, Labels | Floats]


@dataclass(frozen=True)
class Groups:
    """Comparisons of the labels in obs column `key`, as pairs: a group's code, and its reference's or `REST`."""

    key: str
    labels: Labels
    pairs: list[tuple[int, tuple[int, ...]]]

    @property
    def kind(self) -> Kind:
        """Whether the groups are set against all other cells, or against named labels."""
        return Kind.REST if self.pairs[0][1] == REST else Kind.PAIR

    def names_of(self, group: int, reference: tuple[int, ...]) -> tuple[str, str]:
        """Return the text of a pair's two sides."""
        names = self.labels.names
        return names[group], "rest" if reference == REST else " + ".join(names[code] for code in reference)

    def name_the_rest(self, present: list[int]) -> "Groups":
        """Compare two conditions once, since each is the other's rest: the later with the earlier, unless asked."""
        asked = [group for group, reference in self.pairs if reference == REST and group in present]
        if len(present) != 2 or not asked:
            return self
        group = max(asked, key=present.index)
        return Groups(self.key, self.labels, [(group, (sum(present) - group,))])


@dataclass(frozen=True)
class Trend:
    """A numeric predictor, NaN where it is missing."""

    key: str
    values: Floats

    @property
    def known(self) -> Mask:
        """The cells that can take part."""
        return ~np.isnan(self.values)


def read_groups(adata: AnnData, groupby: str, *, groups: object, reference: object, pairwise: bool) -> Groups:
    """Read the labels, and list the comparisons that `groups`, `reference` and `pairwise` ask for."""
    labels = read_labels(adata, groupby, argument="groupby")
    n_labels = len(labels.names)
    if n_labels < 2:
        raise ValueError(f"groupby={groupby!r} has the one label {labels.names[0]!r}; a comparison needs two.")
    if n_labels > MAX_GROUPS:
        raise ValueError(
            f"groupby={groupby!r} has {n_labels} labels; the limit is {MAX_GROUPS}. "
            "Merge labels or, if the column is a measurement, use vd.tl.spatial_trend."
        )
    note_left_out(labels.codes < 0, f"a label in obs[{groupby!r}]")

    chosen = _chosen(labels, groups)
    against_rest = isinstance(reference, str) and reference == "rest"
    if pairwise and not against_rest:
        raise ValueError(f"pairwise=True compares every pair, so leave out reference={reference!r}.")
    if against_rest and not pairwise and "rest" in labels.names and n_labels > 2:
        note(
            f"obs[{groupby!r}] has a label 'rest', but each group is compared with all other cells. "
            "To compare with that label, pass reference=['rest']."
        )
    if pairwise:
        pairs: list[tuple[int, tuple[int, ...]]] = [(group, (other,)) for group, other in combinations(chosen, 2)]
    else:
        others = REST if against_rest else tuple(labels.codes_of(reference, argument="reference"))
        if not others and not against_rest:
            raise ValueError("reference= is empty. Name one label or several, or leave it out for all other cells.")
        pairs = [(code, others) for code in chosen if code not in others]
    if not pairs:
        raise ValueError(f"groups={groups!r} leaves nothing to compare. Name a group besides the reference.")
    if len(pairs) > MAX_PAIRS:
        raise ValueError(
            f"pairwise=True would compare {len(pairs)} pairs; the limit is {MAX_PAIRS}. Choose fewer with groups=."
        )
    return Groups(groupby, labels, pairs)


def read_trend(adata: AnnData, along: str | tuple[str, str]) -> Trend:
    """Read an obs column, a column of squidpy's table of distances, or the column of an obsm table."""
    name = along if isinstance(along, str) else along[1]
    values = as_numbers(_trend_column(adata, along), what=f"along={along!r}")
    if n_infinite := np.isinf(values).sum():
        raise ValueError(f"along={along!r} is infinite in {n_infinite} cells. Set those to NaN to leave them out.")
    values = clip_outliers(values, str(name))
    if np.isnan(values).all() or np.nanmin(values) == np.nanmax(values):
        raise ValueError(f"along={along!r} does not vary, or only in a few cells, so it has no trend to test.")
    note_left_out(np.isnan(values), f"a value of {name!r}")
    return Trend(str(name), values)


def _chosen(labels: Labels, groups: object) -> list[int]:
    if groups is None or (isinstance(groups, str) and groups == "all" and groups not in labels.names):
        return list(range(len(labels.names)))
    return labels.codes_of(groups, argument="groups")


def _trend_column(adata: AnnData, along: str | tuple[str, str]) -> pd.Series:
    if isinstance(along, str):
        if along in adata.obs.columns or along not in getattr(adata.obsm.get(_SQUIDPY_DISTANCES), "columns", ()):
            return obs_column(adata, along, argument="along")
        along = (_SQUIDPY_DISTANCES, along)
    key, column = along
    if key not in adata.obsm:
        raise KeyError(f"along: {key!r} is not a key of obsm. {suggestion(key, adata.obsm)}")
    table = pd.DataFrame(in_memory(adata.obsm[key]))
    if column not in table.columns:
        raise KeyError(f"along: {column!r} is not a column of obsm[{key!r}]. {suggestion(column, table.columns)}")
    return table[column]
