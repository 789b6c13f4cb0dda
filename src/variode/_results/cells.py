"""What a result stores of its cells: their labels and their depth.

Both are stored in `obsm`, which follows any subset or reordering of the cells. Comparing the stored labels with those
now in `obs` tells a renaming, which results follow, from a relabelling, which they cannot.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Floats, Indices, Mask
from variode._input.columns.labels import as_labels
from variode._input.table import as_keys, in_memory, obs_column
from variode._kinds import Kind
from variode._results.result import plain, portable_frame
from variode._wording import listing

#: The settings that name columns of `obs`, and the columns of `runs` that hold their labels.
LABEL_SETTINGS = {
    "groupby": ("group", "reference", "level"),
    "within": ("within",),
    "condition_key": ("condition", "reference_condition"),
    "library_key": ("section",),
    "replicate_key": ("replicate",),
    "design_labels": (),  # a formula's labels are only ever parts of joined names
}
_SETTINGS_WITH_LABELS = {"groups": "groupby", "reference": "groupby", "reference_condition": "condition_key"}


def cell_keys(key: str) -> tuple[str, str]:
    """Name the entries of `obsm` with the labels and the depth of the result under `key`."""
    return f"{key}_labels", f"{key}_depth"


def remember_cells(adata: AnnData, params: Mapping[str, Any], depth: Floats | None) -> tuple[dict[str, Any], Floats]:
    """Return the description for `uns`, and the array for `obsm` with its first column left for the stamp."""
    sources = [(setting, column) for setting in LABEL_SETTINGS for column in as_keys(params.get(setting))]
    sources = [(setting, column) for setting, column in sources if column in adata.obs.columns]
    labels = [as_labels(obs_column(adata, column, argument=setting)) for setting, column in sources]
    codes = np.column_stack([np.zeros(adata.n_obs), *(of.codes for of in labels)])
    description = {
        "settings": [setting for setting, _ in sources],
        "columns": [column for _, column in sources],
        "names": {str(position): list(of.names) for position, of in enumerate(labels)},
        "n_cells": int(_took_part(codes, depth).sum()),
        "n_obs": adata.n_obs,
    }
    if sources and sources[0][0] == "groupby":
        description["reference"] = _reference_form(params, labels[0].names)
    return description, codes


@dataclass(frozen=True)
class Renaming:
    """For each setting in `LABEL_SETTINGS`, the labels that have new names."""

    names: dict[str, dict[str, str]]
    reference_is_label: bool = True

    def of_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Give a table of runs today's names."""
        if not self.names:
            return portable_frame(table)
        table = table.copy()
        is_joint = "test" in table and (table["test"] == Kind.JOINT).all()  # its `group` is the name of a column
        is_label = {"group": not is_joint, "reference": self.reference_is_label and not is_joint}
        for setting, names in self.names.items():
            for column in LABEL_SETTINGS[setting]:
                if column in table and is_label.get(column, True):
                    table[column] = table[column].astype(object).replace(names)
        return portable_frame(table)

    def of_comparisons(self, comparisons: list[str], cells: Mapping[str, Any]) -> list[str]:
        """Give today's labels to names such as "A vs B in treated", as a joint test's `strongest` has them."""
        if not self.names.keys() & {"groupby", "condition_key"}:
            return comparisons
        labels = {setting: cells["names"][str(position)] for position, setting in enumerate(cells["settings"])}
        parts = [("", "groupby"), *[(" vs ", "groupby")] * self.reference_is_label]
        parts += [(" in ", "condition_key")] * ("condition_key" in labels)
        choices = {setting: "|".join(map(re.escape, names)) for setting, names in labels.items()}
        pattern = re.compile("".join(f"{word}({choices.get(setting, '.*')})" for word, setting in parts))

        def rename(match: re.Match[str]) -> str:
            found = zip(parts, match.groups(), strict=True)
            return "".join(word + self.names.get(setting, {}).get(label, label) for (word, setting), label in found)

        return [rename(match) if (match := pattern.fullmatch(name)) else name for name in comparisons]

    def of_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """Give the settings that hold labels today's names."""
        params = dict(params)
        for name, setting in _SETTINGS_WITH_LABELS.items():
            names, value = self.names.get(setting, {}), params.get(name)
            if value is not None and (name != "reference" or self.reference_is_label):
                is_list = isinstance(value, list)
                params[name] = [names.get(item, item) for item in value] if is_list else names.get(value, value)
        return params


def find_renaming(adata: AnnData, key: str, entry: Mapping[str, Any], *, strict: bool = False) -> Renaming:
    """Return how labels were renamed since the test, or raise if the stored names would now mislead.

    With `strict`, no cell may have changed its label in any other way, and the columns must still be there.
    """
    codes = _stored_codes(adata, key, entry)
    if codes is None:
        return Renaming({})
    cells = plain(entry["cells"], keep_arrays=False)
    was_tested, found = codes[:, 0] == entry["stamp"], {}
    for position, (setting, column) in enumerate(zip(cells["settings"], cells["columns"], strict=True)):
        if column not in adata.obs.columns:
            if strict:
                raise stale(key, f"obs[{column!r}] is gone")
            continue
        now = as_labels(obs_column(adata, column, argument=setting))
        before = codes[was_tested, position + 1].astype(np.intp)
        names = _new_names(cells["names"][str(position)], before, now.names, now.codes[was_tested], strict=strict)
        if names is None:
            raise stale(key, f"cells have other labels in obs[{column!r}] than when they were tested")
        # A name that was joined from several labels cannot be taken apart again.
        is_joined = cells["settings"].count(setting) > 1 or not LABEL_SETTINGS[setting]
        is_joined |= setting == "groupby" and cells["reference"] == "labels"
        if names and is_joined:
            raise stale(key, f"the labels {listing(names)} of obs[{column!r}] were renamed")
        if names:
            found[setting] = names
    return Renaming(found, cells.get("reference") == "label")


def stored_depth(adata: AnnData, key: str, entry: Mapping[str, Any], *, whole: bool) -> Floats | None:
    """Return the depth that the test used, if it stored one, having checked that the cells are those it saw."""
    if "cells" not in entry:
        return None
    codes, depth_key = _stored_codes(adata, key, entry), cell_keys(key)[1]
    if codes is None:  # only `varm` and `uns` were carried over
        depth, n_now, n_then = None, adata.n_obs, entry["cells"]["n_obs"]
    else:
        if n_foreign := (codes[:, 0] != entry["stamp"]).sum():
            raise stale(key, f"{n_foreign} of these cells were not in the object that was tested")
        find_renaming(adata, key, entry, strict=True)
        depth = np.array(in_memory(adata.obsm[depth_key]), dtype=np.float64)[:, 0] if depth_key in adata.obsm else None
        n_now, n_then = int(_took_part(codes, depth).sum()), entry["cells"]["n_cells"]
    if whole and n_now != n_then:
        raise stale(key, f"it was made from {n_then} cells, and the object now has {n_now}")
    return depth


def stale(key: str, reason: str) -> ValueError:
    """Return the error for a result that no longer fits its object."""
    return ValueError(f"The result under key={key!r} does not fit this object: {reason}. Run the test again.")


def _stored_codes(adata: AnnData, key: str, entry: Mapping[str, Any]) -> Floats | None:
    name = cell_keys(key)[0]
    if "cells" not in entry or name not in adata.obsm:
        return None
    codes = np.asarray(in_memory(adata.obsm[name]))
    return codes if codes.shape[1] > len(entry["cells"]["columns"]) else None


def _took_part(codes: Floats, depth: Floats | None) -> Mask:
    is_labelled: Mask = ~(codes[:, 1:] < 0).any(axis=1)
    return is_labelled if depth is None else is_labelled & (depth > 0)


def _reference_form(params: Mapping[str, Any], names: tuple[str, ...]) -> str:
    """Say whether the comparisons' references are no labels, single labels, or several joined into one name."""
    if params.get("merged_test", params.get("test")) != Kind.PAIR:
        return "rest"
    return "label" if params["reference"] in (*names, "pairwise") else "labels"


def _new_names(
    old: list[str], before: Indices, new: tuple[str, ...], after: Indices, *, strict: bool
) -> dict[str, str] | None:
    """Return the names that changed; none if the old ones still serve; `None` if they would mislead."""
    if strict and ((before < 0) != (after < 0)).any():
        return None
    both = (before >= 0) & (after >= 0)
    moves = pd.Series(before[both] * len(new) + after[both]).value_counts()  # the commonest first
    pairs = [(old[move // len(new)], new[move % len(new)]) for move in moves.index]
    names, origins = dict(pairs), {target: source for source, target in reversed(pairs)}
    if len(names) == len(origins) == len(pairs):
        is_distinct = len({names.get(name, name) for name in old}) == len(old)
        return {source: target for source, target in pairs if source != target} if is_distinct else None
    # Labels were merged or cells moved. The table stays true to its names while each marks mainly the same cells.
    return None if strict or any(origins.get(name, name) != name for name in old) else {}
