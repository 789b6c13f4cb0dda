"""Columns of labels as integer codes with text names."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Floats, Indices, Mask
from variode._input.table import column_names, in_memory, obs_column
from variode._wording import listing


@dataclass(frozen=True)
class Labels:
    """One label per cell.

    Attributes
    ----------
    codes
        Position of each cell's label in `names`; -1 where it is missing or blank.
    names
        The labels in use, as text, in category order (sorted for other columns). Whole numbers read "1", never "1.0".
    """

    codes: Indices
    names: tuple[str, ...]

    def code(self, label: object, *, argument: str) -> int:
        """Return the code of a label that the user passed as `argument`; 1, 1.0 and "1" are the same label."""
        name = label_name(label)
        if name in self.names:
            return self.names.index(name)
        same_number = [code for code, known in enumerate(self.names) if _number(known) == _number(name)]
        if len(same_number) == 1:
            return same_number[0]
        raise ValueError(f"{argument}={label!r} is not among the labels: {listing(self.names, 50)}.")

    def codes_of(self, wanted: object, *, argument: str) -> list[int]:
        """Return the distinct codes of one label or several, in the order given."""
        listed = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
        return list(dict.fromkeys(self.code(label, argument=argument) for label in listed))


def read_labels(adata: AnnData, key: str, *, argument: str) -> Labels:
    """Read the obs column `key`, of any type, as labels. Unused categories are dropped."""
    labels = as_labels(obs_column(adata, key, argument=argument))
    if not labels.names:
        raise ValueError(f"{argument}={key!r} holds no labels: every value is missing.")
    return labels


def as_labels(values: pd.Series) -> Labels:
    """Turn a column into labels. Values that read the same, such as 1 and "1", become one label."""
    categorical = pd.Categorical(values)
    present = np.bincount(categorical.codes.astype(np.intp) + 1, minlength=len(categorical.categories) + 1)[1:] > 0
    texts = [label_name(value) if used else "" for value, used in zip(categorical.categories, present, strict=True)]
    position = {name: code for code, name in enumerate(dict.fromkeys(text for text in texts if text.strip()))}
    recode = np.array([*(position.get(text, -1) for text in texts), -1], dtype=np.intp)
    return Labels(recode[categorical.codes], tuple(position))


def screen_columns(adata: AnnData, rows: Indices) -> Iterator[tuple[str, Indices]]:
    """Yield each obs column that has several labels, and repeats them, among a few `rows`, with their codes.

    Codes count from 0 in order of appearance. This is how a search of many long columns stays quick.
    """
    obs = adata.obs
    if not isinstance(obs, pd.DataFrame):
        obs, rows = in_memory(obs.iloc[rows]), np.arange(len(rows))
    for name in column_names(adata):
        try:
            codes = obs[name].array[rows].factorize()[0]
        except TypeError:  # lists and other unhashable values are no labels
            continue
        if 0 < codes.max() < len(rows) / 2:
            yield name, codes


def determines(codes: Indices, values: Indices) -> bool:
    """Whether the cells of each code have one value."""
    value_of = np.empty(codes.max() + 1, dtype=values.dtype)
    value_of[codes] = values
    return bool((value_of[codes] == values).all())


def as_values(column: Labels | Floats) -> Floats:
    """Return numbers as they are, and labels as their codes, with NaN for a missing one."""
    return np.where(column.codes < 0, np.nan, column.codes) if isinstance(column, Labels) else column


def rows_labelled(column: pd.Series, wanted: object, *, argument: str) -> Mask:
    """Mark the rows that have the `wanted` label, or one of several; `None` marks all."""
    if wanted is None:
        return np.ones(len(column), dtype=bool)
    labels = as_labels(column)
    return np.isin(labels.codes, labels.codes_of(wanted, argument=argument))


def label_name(label: object) -> str:
    """Return the text by which results know a label."""
    is_whole_float = isinstance(label, float | np.floating) and float(label).is_integer()
    return str(int(label)) if is_whole_float else str(label)  # type: ignore[call-overload]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return float("nan")
