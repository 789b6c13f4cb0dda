"""How the cells are arranged: strata, sections, replicates and conditions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Indices, Mask, split
from variode._input.columns.labels import Labels, read_labels
from variode._input.table import as_keys
from variode._notes import note_left_out

MAX_SAMPLES = 20_000  # above the largest cohorts; more are fields of view or cells
_JOIN = " | "
_ORDER = ("library_key", "replicate_key", "condition_key")  # of the parts of a sample's name


@dataclass(frozen=True)
class Study:
    """Labels of every cell. A key that was not given is one label for all, or `None`.

    Attributes
    ----------
    samples
        The cells of one section, replicate and condition. No field reaches from one sample to another.
    replicates
        The sections, unless `has_replicates`.
    baseline
        The code of the condition that the others are set against.
    """

    strata: Labels | None
    sections: Labels
    replicates: Labels
    conditions: Labels | None
    baseline: int
    samples: Labels
    has_sections: bool
    has_replicates: bool

    @property
    def known(self) -> Mask:
        """The cells that have every label."""
        return (self.samples.codes >= 0) & (True if self.strata is None else self.strata.codes >= 0)

    def by_stratum(self, rows: Indices) -> dict[str | None, Indices]:
        """Return the `rows` of each stratum that has any, by its name; without strata, all of them under `None`."""
        if self.strata is None:
            return {None: rows}
        codes = self.strata.codes[rows]
        return {self.strata.names[codes[part[0]]]: rows[part] for part in split(codes)}


def read_study(
    adata: AnnData,
    *,
    within: str | Sequence[str] | None,
    library_key: str | None,
    replicate_key: str | Sequence[str] | None,
    condition_key: str | None,
    reference_condition: object,
) -> Study:
    """Read the obs columns that describe the study."""
    keys = {"library_key": library_key, "condition_key": condition_key}
    given = {name: read_labels(adata, key, argument=name) for name, key in keys.items() if key is not None}
    if as_keys(replicate_key):
        given["replicate_key"] = _read_crossed(adata, replicate_key, "replicate_key")
    conditions, baseline = given.get("condition_key"), 0
    if conditions is None and reference_condition is not None:
        raise ValueError("reference_condition= needs condition_key=, the obs column of conditions.")
    if conditions is not None:
        if len(given) == 1:
            raise ValueError("condition_key= compares replicates, so it needs library_key= or replicate_key=.")
        if len(conditions.names) < 2:
            raise ValueError(
                f"condition_key={condition_key!r} has the one label {conditions.names[0]!r}; it needs two."
            )
        if reference_condition is not None:
            baseline = conditions.code(reference_condition, argument="reference_condition")

    whole = Labels(np.zeros(adata.n_obs, dtype=np.intp), ("all",))
    sections = given.get("library_key", given.get("replicate_key", whole))
    samples = _crossed([given[name] for name in _ORDER if name in given]) if given else whole
    if len(samples.names) > MAX_SAMPLES:
        raise ValueError(
            f"{' and '.join(given)} cut the cells into {len(samples.names)} samples; the limit is {MAX_SAMPLES}. "
            "Check that they name sections and patients, not fields of view or cells."
        )
    study = Study(
        strata=_read_crossed(adata, within, "within") if as_keys(within) else None,
        sections=sections,
        replicates=given.get("replicate_key", sections),
        conditions=conditions,
        baseline=baseline,
        samples=samples,
        has_sections=bool(given),
        has_replicates="replicate_key" in given,
    )
    note_left_out(~study.known, "a section, replicate, condition or stratum")
    return study


def _read_crossed(adata: AnnData, keys: str | Sequence[str] | None, argument: str) -> Labels:
    """Read one column, or the combinations of several."""
    return _crossed([read_labels(adata, key, argument=argument) for key in as_keys(keys)])


def _crossed(columns: list[Labels]) -> Labels:
    """Return the combinations that occur, in the order of the columns' own labels."""
    codes = columns[0].codes
    combinations: list[tuple[str, ...]] = [(name,) for name in columns[0].names]
    for column in columns[1:]:
        known, joint = (codes >= 0) & (column.codes >= 0), codes * len(column.names) + column.codes
        codes = np.full(len(codes), -1)
        codes[known], keys = pd.factorize(joint[known], sort=True)
        pairs = zip(*np.divmod(keys, len(column.names)), strict=True)
        combinations = [(*combinations[first], column.names[second]) for first, second in pairs]
    names = [_JOIN.join(combination) for combination in combinations]
    if len(set(names)) < len(names):  # labels that hold the separator themselves
        names = [_JOIN.join(map(repr, combination)) for combination in combinations]
    return Labels(codes, tuple(names))
