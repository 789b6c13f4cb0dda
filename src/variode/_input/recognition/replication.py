"""Finds the replicates, where the labels describe whole samples and the caller has not said.

The cells and sections of one individual are not independent evidence, and counting them so gives false discoveries.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
from anndata import AnnData

from variode._arrays import Floats, Indices, split
from variode._input.columns.labels import Labels, as_labels, determines, screen_columns
from variode._input.question import Columns
from variode._input.recognition.resemblance import Pairs
from variode._input.recognition.sections import SUFFIX
from variode._input.space.neighbours import some_rows
from variode._input.table import column_names, obs_column
from variode._notes import note
from variode._wording import listing

_INDIVIDUAL = re.compile(rf"(patient|donor|subject|individual|participant|mouse|animal){SUFFIX}", re.IGNORECASE)
#: The share of variance that samples must have in common. Real individuals gave 0.35 to 0.8, and chance under 0.2.
_RESEMBLANCE = 0.2
_LEAST_PAIRING = 0.1  # with less in common across conditions, sections that share a label are not paired
_CELLS_SCREENED = 2000  # columns are judged on so many cells
_SAMPLES_COMPARED = 500  # the pairs grow with the square of this
_STRAY_SHARE = 0.1  # of a sample's cells: more with another label are a domain, not mislabelled cells
_STRAY_CELLS = 10  # so few count as mislabelled, whatever their label
_FEWEST_PURE = 4  # samples of one label each that make a study of conditions, however the one other is mixed


def describes_samples(key: str, values: Floats, rows: Indices, samples: Labels, sections: Labels) -> bool:
    """Whether the `values` of the column `key` are constant within samples. Raises if they are but for a few cells."""
    parts = [rows[part] for part in split(samples.codes[rows])]
    usual = np.array([np.quantile(values[part], 0.5, method="lower") for part in parts])
    n_odd = np.array([np.count_nonzero(values[part] != value) for part, value in zip(parts, usual, strict=True)])
    is_pure = n_odd == 0
    if is_pure.all() or np.ptp(usual) == 0:
        return bool(is_pure.all())
    are_few = (n_odd <= _STRAY_SHARE * np.array([len(part) for part in parts])).all()
    are_few &= is_pure.mean() >= 0.5 or n_odd.max() <= _STRAY_CELLS
    is_alone = is_pure.sum() == len(parts) - 1 >= _FEWEST_PURE and np.ptp(usual[is_pure]) > 0
    # A label that is the usual one of no sample marks a small domain, unless only a few cells have it.
    if (are_few or is_alone) and (n_odd.sum() <= _STRAY_CELLS or np.isin(values[rows], usual).all()):
        mixed = dict.fromkeys(sections.names[sections.codes[parts[number][0]]] for number in np.flatnonzero(n_odd))
        raise ValueError(
            f"obs[{key!r}] has one value in each section, as a condition does, except for {n_odd.sum()} cells in "
            f"{listing(mixed, 5)}. Correct those cells or leave them out with mask_obs=. To compare inside "
            "such a section, choose it alone with mask_obs=. If the labels are clusters, they are specific to patients "
            "or sections: integrate the samples, as with Harmony, and cluster again."
        )
    return False


def named_individuals(adata: AnnData, key: str, values: Floats, rows: Indices) -> str | None:
    """Return the column named for individuals, if each of them has one of the `values` of the column `key`."""
    for name in filter(_INDIVIDUAL.fullmatch, column_names(adata)):
        individuals = as_labels(obs_column(adata, name, argument="obs"))
        known = rows[individuals.codes[rows] >= 0]
        is_candidate = name != key and len(known) > (1 - _STRAY_SHARE) * len(rows) and np.ptp(values[known]) > 0
        if is_candidate and describes_samples(key, values, known, individuals, individuals):
            _announce([name], "by its name", individuals.codes[known], key, values[known])
            return name
    return None


def individuals_of_sections(
    adata: AnnData,
    sections: Labels,
    design: Columns,
    rows: Indices,
    covariates: list[str],
    sum_genes: Callable[[Indices], Floats],
) -> list[str]:
    """Return the columns that together say which sections come from one individual; none if each stands alone.

    The columns of the `design`, the tested one first, are constant within sections. ``sum_genes(codes)`` returns the
    genes' sums over the cells of each code.
    """
    firsts = np.array([rows[part[0]] for part in split(sections.codes[rows])])
    factors = {name: column.codes[firsts] for name, column in design.items() if isinstance(column, Labels)}
    numbers = {name: column[firsts] for name, column in design.items() if not isinstance(column, Labels)}
    key, setting = next(iter(design)), _combined(np.zeros_like(firsts), *factors.values())

    @cache
    def pairs() -> Pairs:
        chosen, codes = some_rows(np.arange(len(firsts)), _SAMPLES_COMPARED), np.full(len(sections.names), -1)
        codes[sections.codes[firsts[chosen]]] = np.arange(len(chosen))
        of_cell = np.full(len(sections.codes), -1)
        of_cell[rows] = codes[sections.codes[rows]]
        table = np.array(list(numbers.values())).reshape(-1, len(firsts)).T
        return Pairs.compare(sum_genes(of_cell), chosen, setting, table)

    columns = _columns_of_sections(adata, sections, rows, firsts)
    columns.pop(key, None)
    if named := [name for name in columns if _INDIVIDUAL.fullmatch(name)]:
        keys, reason = _numbered_within(named[0], columns[named[0]], factors, pairs), "by its name"
    else:
        others = {name: codes for name, codes in columns.items() if name not in (*design, *covariates)}
        keys, reason = _resembling(others, factors, setting, pairs), "since its sections resemble each other"
    individual = _combined(np.zeros_like(firsts), *((columns | factors)[name] for name in keys))
    if not keys or individual.max() + 1 == len(firsts):
        if keys[:-1]:
            note(
                f"Sections that share a value of obs[{keys[-1]!r}] do not resemble each other, so they count as "
                f"different individuals. If they are the same, pass replicate_key={keys[-1]!r}."
            )
        elif not keys:
            note("Each section counts as one replicate. If several come from one individual, pass replicate_key=.")
        return []
    if obs_column(adata, keys[-1], argument="obs").iloc[firsts].isna().any():
        raise ValueError(
            f"obs[{keys[-1]!r}] seems to say which sections come from one individual, but some have no value. Fill "
            f"them in and pass replicate_key={keys[-1]!r} or, if all sections are independent, replicate_key=False."
        )
    _announce(keys, reason, individual, key, (factors | numbers)[key])
    return keys


def _columns_of_sections(adata: AnnData, sections: Labels, rows: Indices, firsts: Indices) -> dict[str, Indices]:
    """Return each section's code in the columns that are constant within sections, those with most labels first."""
    screened = np.concatenate([firsts, some_rows(rows, max(_CELLS_SCREENED, len(firsts)))])
    found = {
        name: codes[: len(firsts)]
        for name, codes in screen_columns(adata, screened)
        if determines(sections.codes[screened], codes)
    }
    ordered = sorted(found, key=lambda name: -found[name].max())
    # Sections with no label stand alone.
    return {name: np.where(found[name] < 0, -1 - np.arange(len(firsts)), found[name]) for name in ordered}


def _numbered_within(
    name: str, codes: Indices, factors: Mapping[str, Indices], pairs: Callable[[], Pairs]
) -> list[str]:
    """Return the column `name`, after the `factors` in whose levels its labels stand for other individuals."""
    keys, individual = [name], _combined(codes)
    while crossing := [factor for factor, levels in factors.items() if not determines(individual, levels)]:
        related, unrelated = pairs().sharing(individual), ~pairs().sharing(codes)
        across = {key: pairs().resemblance(related & ~pairs().sharing(factors[key]), unrelated) for key in crossing}
        if across[factor := min(across, key=across.__getitem__)] > _LEAST_PAIRING:
            break
        keys, individual = [factor, *keys], _combined(individual, factors[factor])
    return keys


def _resembling(
    columns: Mapping[str, Indices], factors: Mapping[str, Indices], setting: Indices, pairs: Callable[[], Pairs]
) -> list[str]:
    """Return the keys of the coarsest grouping that joins sections which resemble each other."""
    found: list[str] = []
    joined = np.arange(len(setting))
    for name, codes in columns.items():
        if len(np.unique(codes)) == len(codes) or determines(setting, codes):
            continue
        keys = _numbered_within(name, codes, factors, pairs)
        group = _combined(codes, *(factors[key] for key in keys[:-1]))
        added = pairs().sharing(group) & ~pairs().sharing(joined)
        if pairs().resemblance(added, ~pairs().sharing(codes)) <= _RESEMBLANCE:
            continue
        is_once_per_setting = _combined(group, setting).max() + 1 == len(group)
        if determines(group, setting) or (is_once_per_setting and group.max() > 1):
            found, joined = keys, group
        elif found or group.max() == 1:
            note(f"Sections with one value of obs[{name!r}] resemble each other. For a batch, use covariates=.")
        else:
            raise ValueError(
                f"Sections with one value of obs[{name!r}] resemble each other, in all conditions. If that column "
                f"holds patients or animals, pass replicate_key={_as_argument(keys)}. If it holds batches, pass "
                f"covariates={name!r}. To ignore it, pass replicate_key=False."
            )
    return found


def _announce(keys: list[str], reason: str, individual: Indices, key: str, values: Floats | Indices) -> None:
    """Report the choice of replicates, or raise if each of the `values` of `key` has only one."""
    column = f"obs[{keys[-1]!r}]" + (f", numbered anew within {listing(keys[:-1])}," if keys[:-1] else "")
    if determines(np.unique(values, return_inverse=True)[1], individual) and len(np.unique(values)) <= _FEWEST_PURE:
        raise ValueError(
            f"Each value of {key!r} comes from one individual of obs[{keys[-1]!r}], so its effect cannot be told "
            f"from theirs: replicate_key={_as_argument(keys)} needs several for each. To compare just these, pass "
            "replicate_key=False."
        )
    note(
        f"{column} is taken to hold the individuals, {reason}, so they are the replicates. To choose others, pass "
        "replicate_key=; for none, replicate_key=False."
    )


def _as_argument(keys: list[str]) -> str:
    return repr(keys if len(keys) > 1 else keys[0])


def _combined(*columns: Indices) -> Indices:
    """Return one code for each distinct combination of the columns' codes."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
