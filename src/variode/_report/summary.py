"""A few lines on a result: the question, the observations, the choices that were made, and what was found."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from variode._arrays import Floats
from variode._kinds import Kind
from variode._notes import call_record, tell
from variode._report.phrases import (
    Params,
    aligned,
    comparison_name,
    conditioning,
    counted,
    fold,
    question,
    replicate_columns,
    rounded,
    span,
)
from variode._results.result import Result, as_records
from variode._results.store import StoredCall
from variode._results.variable_genes import are_discoveries
from variode._results.verdicts import ALPHA, detectable, effect_column, effect_scale
from variode._status import Status
from variode._wording import listing

type Tables = dict[str, pd.DataFrame]

_DISCOVERIES = f"Discoveries, at an adjusted p-value below {ALPHA}:"
_ROWS_AFTER_CALL = 12
_UNTESTED_NAMED = 4
_GENES_FOR_MEDIAN = 2000


class Summary(NamedTuple):
    """The lines that come before the call's notes, and a table of findings between its `caption` and `remarks`."""

    opening: list[str]
    caption: str = ""
    table: Mapping[str, Sequence[object]] | None = None
    remarks: Sequence[str] = ()


def announce(kind: str, params: dict[str, Any], content: Result | Tables) -> None:
    """Show the summary of the running call."""
    tell(lambda: summarise(StoredCall(kind, params, content, **call_record()), _ROWS_AFTER_CALL))


def summarise(call: StoredCall, limit: int | None = None) -> str:
    """Return the summary of any tool's result, with up to `limit` rows of findings."""
    opening, caption, table, remarks = _SUMMARIES[call.kind](call.params, call.content)
    notes = ["The release that made this result kept no notes."] if call.notes is None else call.notes
    findings = [caption, *aligned(table, limit)] if table else []
    return "\n".join([*opening, *(f"- {note}" for note in notes), *findings, *remarks])


def _spatial_test(params: Params, result: Result) -> Summary:
    runs, columns = as_records(result.runs), result.columns
    is_discovery, is_candidate = columns["pval_adj"] < ALPHA, result.has_status(Status.OK)
    noun, n_tested = "gene" if result.of_genes else "score", is_candidate.sum(axis=0)
    table: dict[str, list[Any]] = {"": [comparison_name(run, brief=True) for run in runs]}
    if params["test"] in (Kind.REST, Kind.PAIR):
        table["cells"] = [f"{run['n_group']:,} vs {run['n_reference']:,}" for run in runs]
    else:
        table["cells"] = [run["n_group"] + run["n_reference"] for run in runs]
    if len({run["n_replicates"] for run in runs}) > 1:
        table["replicates"] = [run["n_replicates"] for run in runs]
    table[f"{noun}s tested"] = n_tested.tolist()
    if "z" in columns:
        n_raised = (is_discovery & (columns["z"] > 0)).sum(axis=0)
        table["raised"], table["lowered"] = n_raised.tolist(), (is_discovery.sum(axis=0) - n_raised).tolist()
    else:
        table["significant"] = is_discovery.sum(axis=0).tolist()

    remarks = _left_out(result, noun, table[""])
    if n_tested.any() and effect_column(columns) == "log2fc" and np.isfinite(scale := effect_scale(result)).all():
        typical = _median_detectable(result) * scale
        table["detectable"] = [fold(size) for size in typical]
        over = " over the predictor's usual range" * (params["test"] == Kind.TREND)
        remarks.append(
            f"Detectable: in the median tested gene, a rise this large{over} would usually be found. "
            "Much smaller ones are often missed."
        )
    elif not is_discovery.any():
        remarks.append("Finding nothing does not show that nothing changes.")
    if params.get("descriptive"):
        remarks.append(
            "These clusters were taken as given, so the p-values are too small. Read the result as a ranking."
        )
    remarks.append(f"vd.get.explain says why a {noun} is, or is not, a discovery.")
    opening = [f"variode tested {question(params, counted(len(result.genes), noun))}.", _observations(params, runs)]
    return Summary(opening, _DISCOVERIES, _tested_rows(table, result), remarks)


def _observations(params: Params, runs: list[dict[Any, Any]]) -> str:
    if sizes := [run["n_replicates"] for run in runs if run["n_replicates"]]:
        pairing = ", paired" * all(run["design"] == "paired" for run in runs if run["n_replicates"])
        return (
            f"The observations are the {span(sizes)} replicates ({replicate_columns(params)}{pairing}), so "
            "discoveries are claims about the population that they come from."
        )
    has_several = any(run["design"] == "sections" for run in runs)
    place = f"the sections of obs[{params['library_key']!r}]" if has_several else "one section"
    return (
        f"The observations are the cells or spots of {place}, with their spatial correlation allowed for. "
        "Discoveries hold for this tissue, and need not for other individuals."
    )


def _tested_rows(table: Mapping[str, Sequence[object]], result: Result) -> dict[str, list[object]]:
    is_tested = result.has_status(Status.OK).any(axis=0)
    return {name: list(compress(values, is_tested)) for name, values in table.items()}


def _left_out(result: Result, noun: str, names: list[str]) -> list[str]:
    """Name the runs in which nothing was tested, and count by status what is no candidate in the others."""
    statuses = result.categories["status"]
    counts = np.array([np.bincount(run.astype(np.intp), minlength=len(statuses)) for run in result.columns["status"].T])
    is_tested, lines = counts[:, statuses.index(Status.OK)] > 0, []
    for code in np.unique(commonest := counts.argmax(axis=1)[~is_tested]):
        untested = [names[run] for run in np.flatnonzero(~is_tested)[commonest == code]]
        lines.append(f"Not tested ({statuses[code]}): {listing(untested, _UNTESTED_NAMED)}.")
    by_status = zip(statuses, counts[is_tested].T.tolist(), strict=True)
    if reasons := [f"{name} ({span(numbers)})" for name, numbers in by_status if name != Status.OK and any(numbers)]:
        lines.append(f"{noun.capitalize()}s left out{', per row' if len(names) > 1 else ''}: {', '.join(reasons)}.")
    return lines


def _median_detectable(result: Result) -> Floats:
    """Return each run's median `detectable_log2fc` among its candidates, from evenly spaced genes if they are many."""
    step = max(1, result.has_status(Status.OK).sum(axis=0).max() // _GENES_FOR_MEDIAN)
    some = replace(result, columns={name: values[::step] for name, values in result.columns.items()})
    sizes = np.sort(np.where(some.has_status(Status.OK), detectable(some, "log2fc"), np.nan), axis=0)  # NaN sorts last
    return np.asarray(sizes[(~np.isnan(sizes)).sum(axis=0) // 2, np.arange(sizes.shape[1])])


def _variable_genes(params: Params, result: Result) -> Summary:
    runs, noun = as_records(result.runs), "gene" if result.of_genes else "score"
    names = [", ".join(run[name] for name in ("within", "cell_type") if name in run) or "all cells" for run in runs]
    is_discovery = are_discoveries(result)
    table = {
        "": names,
        "cells": [run["n_cells"] for run in runs],
        "sections": [run["n_sections"] for run in runs],
        f"{noun}s tested": result.has_status(Status.OK).sum(axis=0).tolist(),
        "with a pattern": is_discovery.sum(axis=0).tolist(),
    }
    if params["n_top_genes"]:
        table["flagged"] = result.columns["variable"].sum(axis=0).astype(int).tolist()
    opening = [
        ", ".join([f"variode tested {counted(len(result.genes), noun)} for a pattern in space", *conditioning(params)])
        + "."
    ]
    if params["replicate_key"]:
        opening.append(f"A discovery has a pattern in more than half of the replicates ({replicate_columns(params)}).")
    caption = f"Discoveries, at an adjusted p-value below {params['alpha']}:"
    return Summary(opening, caption, _tested_rows(table, result), _left_out(result, noun, names))


def _count_models(params: Params, result: Result) -> Summary:
    shown = result.runs["scope"].isin(["tissue", "group"]).to_numpy()
    marks = {
        "genes fitted": result.has_status("ok"),
        "overdispersed": result.columns["pval_adj_poisson_nb"] < ALPHA,
        "zero-inflated": result.columns["pval_adj_nb_zinb"] < ALPHA,
    }
    table = {"": result.runs["group"][shown].tolist(), "cells": result.runs["n_cells"][shown].tolist()}
    table |= {name: is_marked.sum(axis=0)[shown].tolist() for name, is_marked in marks.items()}
    opening = ", ".join(
        [f"variode compared four count models for {counted(len(result.genes), 'gene')}", *conditioning(params)]
    )
    remarks = [
        "Overdispersed genes vary more than Poisson counts. Zero-inflated ones have more zeros than that explains.",
        "vd.get.zero_inflation_summary recommends a model.",
    ]
    return Summary([opening + "."], f"Genes with an adjusted p-value below {ALPHA}:", table, remarks)


def _enrichment(params: Params, tables: Tables) -> Summary:
    sets = tables["sets"]
    rankings = [
        comparison_name(row, brief=True) + " (non-spatial)" * (row["ranking"] != "spatial") for row in as_records(sets)
    ]
    is_found = sets["pval_adj"] < ALPHA
    marks = {
        "sets tested": sets["status"] == "ok",
        "up": is_found & (sets["es"] > 0),
        "down": is_found & (sets["es"] < 0),
    }
    counts = pd.DataFrame(marks).groupby(np.array(rankings), sort=False).sum()
    opening = [
        f"variode looked for {counted(sets['term'].nunique(), 'gene set')} in the rankings of {params['key']!r}.",
        "The p-values allow for the correlation between a set's genes."
        if params["allow_correlation"]
        else "The p-values take a set's genes as independent, so in tissue they are too small.",
    ]
    table = {"": counts.index.tolist()} | {str(name): column.tolist() for name, column in counts.items()}
    left_out = sets.loc[sets["status"] != "ok", "status"].astype(str).unique()
    remarks = [f"Some sets were left out: {', '.join(left_out)}."] if len(left_out) else []
    return Summary(opening, _DISCOVERIES, table, remarks)


def _null_check(_: Params, tables: Tables) -> Summary:
    rates = tables["summary"].query("shape == 'all'")
    shares = {"p < 0.05": "p_below_0.05", "p < 0.001": "p_below_0.001", "domains with a marker": "domains_with_marker"}
    table = {"": [f"{test} test" for test in rates["test"]] + ["a sound test"]}
    for (name, column), sound in zip(shares.items(), ("5%", "0.1%", "at most 5%"), strict=True):
        table[name] = [f"{100 * share:.3g}%" for share in rates[column]] + [sound]
    opening = (
        f"variode tested {counted(rates['n_domains'].max(), 'domain')} that it drew without looking at expression."
    )
    return Summary([opening], "Such domains have no markers, so these are rates of false positives:", table)


def _variogram(_: Params, tables: Tables) -> Summary:
    fits = tables["fits"].sort_values("error", kind="stable").drop_duplicates("gene").sort_index()
    table = {"": fits["gene"].tolist(), "covariance": fits["covariance"].tolist()}
    table["range"] = [rounded(distance, 3) for distance in fits["range"]]
    opening = f"variode measured how the likeness of cells falls with distance, for {counted(len(fits), 'gene')}."
    return Summary([opening], "The closest curves, with their range in the unit of the coordinates:", table)


def _count_splitting(params: Params, _: Tables) -> Summary:
    opening = f"variode split each count into a training part, of about {params['fraction']:.0%}, and a test part."
    return Summary([opening], remarks=["Find clusters in the training part, and test them in the other."])


_SUMMARIES: dict[str, Callable[[Params, Any], Summary]] = {
    "spatial_de": _spatial_test,
    "spatially_variable_genes": _variable_genes,
    "zero_inflation_test": _count_models,
    "gsea": _enrichment,
    "null_check": _null_check,
    "variogram": _variogram,
    "split_counts": _count_splitting,
}
