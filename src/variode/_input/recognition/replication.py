"""What counts as a replicate when the caller has not said, judged by how the columns of `obs` nest.

A predictor that is a property of patients must be tested across patients. Its cells, or its sections, are not
independent evidence, and counting them so gives many false discoveries.
"""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Floats, Indices, split
from variode._input.columns.labels import Labels, as_labels, screen_columns
from variode._input.recognition.sections import CELLS_EXAMINED, FIELD_NAME, SUFFIX
from variode._input.space.neighbours import nearest, some_rows
from variode._input.study import Study
from variode._input.table import obs_column
from variode._notes import note
from variode._wording import listing

#: A name is never needed for a refusal, but one of these settles what the structure leaves open.
_INDIVIDUAL = re.compile(rf"(patient|donor|subject|individual|participant|mouse|animal){SUFFIX}", re.IGNORECASE)
_CELLS_SCREENED = 2000  # a column that fails on these is not read in full
_STRAY_SHARE = 0.1  # of a sample's cells: more with another label are a domain, not slips
_STRAY_CELLS = 10  # so few are slips, whatever their label
_MISLABELLED = 0.01  # of all cells: with more exceptions, a column does not describe whole samples
_FEWEST_PURE = 4  # sections of one label each that make a study of conditions, however the one other is mixed
_CHANCE_TIES = 2  # sections may share a number, such as an age, within a condition this often by chance
_SMALLEST_PIECE = 8  # cells on average; smaller pieces are no samples
#: A piece of n cells has about 4√n on its rim. It stands apart if under this many times √n touch other tissue.
_TOUCHING = 0.25
_MOSTLY = 0.7


def find_replicates(
    adata: AnnData, study: Study, key: str, predictor: Floats, rows: Indices, locate: Callable[[], Floats | None]
) -> str | None:
    """Return the obs column that must be the `replicate_key`, if one beyond doubt is; raise if one may be.

    `predictor` holds the label codes or values of the column `key`, `rows` are the cells that take part, and
    ``locate()`` gives all positions, if there are any.
    """
    if not len(rows):
        return None
    is_of_samples = (
        _is_of_samples(study.samples, study.sections, predictor, rows, f"obs[{key!r}]") if study.has_sections else False
    )
    if study.conditions is not None:
        predictor, key = study.conditions.codes.astype(np.float64), "the condition"
        is_of_samples = _is_of_samples(study.sections, study.sections, predictor, rows, "The column of condition_key=")
    if study.has_replicates:
        return None
    if is_of_samples:
        return _above_sections(adata, study.sections, key, predictor, rows)
    return None if study.conditions is not None else _side_by_side(adata, study, key, predictor, rows, locate)


def _is_of_samples(samples: Labels, sections: Labels, predictor: Floats, rows: Indices, what: str) -> bool:
    """Whether the predictor is constant within samples. Raises if it is so but for a few cells."""
    parts = [rows[part] for part in split(samples.codes[rows])]
    usual, n_odd = _usual(predictor, parts)
    sizes, mixed = np.array([len(part) for part in parts]), np.flatnonzero(n_odd)
    if not len(mixed) or np.ptp(usual) == 0:
        return not len(mixed)
    is_pure = n_odd == 0
    are_few = (n_odd <= _STRAY_SHARE * sizes).all() and (is_pure.mean() >= 0.5 or n_odd.max() <= _STRAY_CELLS)
    is_alone = len(mixed) == 1 and is_pure.sum() >= _FEWEST_PURE and np.ptp(usual[is_pure]) > 0
    # A label that is no sample's own marks a small domain, unless it is a slip of a few cells.
    if (are_few or is_alone) and (n_odd.sum() <= _STRAY_CELLS or np.isin(predictor[rows], usual).all()):
        names = dict.fromkeys(sections.names[sections.codes[parts[number][0]]] for number in mixed)
        raise ValueError(
            f"{what} has one value in each section, as a condition does, except for {n_odd.sum()} cells in "
            f"{listing(names, 5)}. Correct those cells or leave them out with mask_obs=. To compare inside "
            "such a section, choose it alone with mask_obs=."
        )
    return False


def _usual(predictor: Floats, parts: list[Indices]) -> tuple[Floats, Indices]:
    """Return each part's middle value, which is its majority's if it has one, and how many cells have another."""
    values = [predictor[part] for part in parts]
    usual = np.array([np.partition(own, len(own) // 2)[len(own) // 2] for own in values])
    return usual, np.array([np.count_nonzero(own != middle) for own, middle in zip(values, usual, strict=True)])


def _above_sections(adata: AnnData, sections: Labels, key: str, predictor: Floats, rows: Indices) -> str | None:
    """Look for a column that gathers the sections of one condition."""
    firsts = np.array([rows[part[0]] for part in split(sections.codes[rows])])
    condition = pd.factorize(predictor[firsts])[0]
    doubtful = []
    for name, column in _columns(adata, key, rows, lambda codes, some: _determines(sections.codes[some], codes)):
        unit = column.codes[firsts]
        unit = np.where(unit < 0, len(column.names) + np.arange(len(unit)), unit)  # unknown ones stand alone
        pairs = np.unique(np.column_stack([unit, condition]), axis=0)
        n_ties, is_nested = len(firsts) - len(pairs), len(pairs) == len(np.unique(unit))
        if len(np.unique(unit)) < 2:
            continue
        if _INDIVIDUAL.fullmatch(name):
            return _adopted(name, key, np.bincount(pairs[:, 1])) if n_ties else None
        # Sex and batch cut across conditions, and a stage of disease divides only one of them.
        is_number = pd.api.types.is_numeric_dtype(adata.obs[name].dtype)
        if is_nested and n_ties > _CHANCE_TIES * is_number and (np.bincount(pairs[:, 1]) > 1).sum() > 1:
            doubtful.append((len(pairs), name))
    if doubtful:
        n_units, name = max(doubtful)
        raise ValueError(
            f"The {len(firsts)} sections fall into {n_units} groups of obs[{name!r}], each with one value of {key!r}. "
            f"If those are patients or animals, their sections are not independent: pass replicate_key={name!r}. "
            "If every section is from another individual, pass the column of sections as replicate_key= too."
        )
    return None


def _side_by_side(
    adata: AnnData, study: Study, key: str, predictor: Floats, rows: Indices, locate: Callable[[], Floats | None]
) -> str | None:
    """Look for a column of separate pieces of tissue, each with one value of the predictor."""

    def holds_predictor(codes: Indices, some: Indices) -> bool:
        return _nearly_determines(codes, predictor[some])

    doubtful = {}
    for name, column in _columns(adata, key, rows, holds_predictor):
        if FIELD_NAME.fullmatch(name):
            continue
        parts = [rows[part] for part in split(column.codes[rows])]
        n_units = np.unique(_usual(predictor, parts)[0], return_counts=True)[1]
        if _INDIVIDUAL.fullmatch(name):
            return _adopted(name, key, n_units)
        # With one piece for each of two or three values, the column is just another name for the predictor.
        if (n_units.max() > 1 or len(n_units) > _FEWEST_PURE) and len(rows) >= _SMALLEST_PIECE * len(parts):
            doubtful[name] = column
    if doubtful and (positions := locate()) is not None:
        some = some_rows(np.flatnonzero(np.isfinite(positions.sum(axis=1))), 2 * CELLS_EXAMINED)
        neighbours = nearest(positions[some], 4, study.sections.codes[some])
        for name, column in sorted(doubtful.items(), key=lambda item: len(item[1].names)):
            if _stand_apart(column.codes[some], neighbours):
                raise ValueError(
                    f"obs[{name!r}] cuts the cells into {len(column.names)} separate pieces of tissue, each with one "
                    f"value of {key!r}. If those are patients, animals or cores, they are the replicates: pass "
                    f"replicate_key={name!r}. If they are parts of one section, drop that column from obs."
                )
    return None


def _adopted(name: str, key: str, units_per_value: Indices) -> str:
    if units_per_value.max() < 2:
        raise ValueError(
            f"Each value of {key!r} comes from one individual of obs[{name!r}], so its effect cannot be told from "
            f"theirs: replicate_key={name!r} needs several for each. To describe just these, drop that column from obs."
        )
    note(f"{key!r} varies between the individuals of obs[{name!r}], so they are the replicates.")
    return name


def _columns(
    adata: AnnData, key: str, rows: Indices, test: Callable[[Indices, Indices], bool]
) -> Iterator[tuple[str, Labels]]:
    """Yield the other columns of labels for which ``test(codes, rows)`` holds, those named for individuals first."""
    some = some_rows(rows, _CELLS_SCREENED)
    for name, codes in sorted(screen_columns(adata, some), key=lambda column: not _INDIVIDUAL.fullmatch(column[0])):
        if name != key and test(codes, some):
            column = as_labels(obs_column(adata, name, argument="obs"))
            if test(column.codes[rows], rows):
                yield name, column


def _determines(codes: Indices, values: Indices) -> bool:
    one = np.empty(codes.max() + 1, dtype=values.dtype)
    one[codes] = values
    return bool((one[codes] == values).all())


def _nearly_determines(codes: Indices, values: Floats) -> bool:
    """Whether each code, which nearly all cells have, goes with one value but for a few cells."""
    if (codes < 0).mean() > _STRAY_SHARE:
        return False
    # Most columns fail here, before any sorting: cells seldom agree with another of their code.
    one = np.empty(codes.max() + 2)
    one[codes] = values
    if (one[codes] != values).mean() > 0.5:
        return False
    usual, n_odd = _usual(values, parts := split(codes))
    n_cells = np.bincount(pd.factorize(usual)[0], [len(part) for part in parts])
    return bool(len(n_cells) > 1 and n_odd.sum() <= min(_MISLABELLED * len(codes), _STRAY_SHARE * n_cells.min()))


def _stand_apart(codes: Indices, neighbours: Indices) -> bool:
    """Whether most pieces touch no other tissue, unlike subclusters, niches and tiles."""
    sizes = np.bincount(codes + 1)[1:]
    touching = np.bincount(codes + 1, (codes[neighbours] != codes[:, None]).any(axis=1))[1:]
    return bool(sizes[touching < _TOUCHING * np.sqrt(sizes)].sum() > _MOSTLY * sizes.sum())
