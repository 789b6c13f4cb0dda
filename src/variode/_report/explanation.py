"""Why one gene is, or is not, a discovery: its numbers in sentences, and what to try next."""

import numpy as np
import pandas as pd

from variode._kinds import Kind
from variode._normal import two_sided
from variode._power import margin_of_error
from variode._report.phrases import comparison_name, counted, fold, joined, rounded
from variode._results.verdicts import ALPHA, Verdict, effect_column
from variode._status import Status

_DRIFT = (
    "Most genes drift smoothly across a tissue, so any two parts of it differ a little. This gene varies enough from "
    "place to place to give such a difference by chance, so this tissue alone cannot tie it to what you compared.",
    "look at the gene's map with vd.pl.explain. Tissue from several individuals, with replicate_key=, can show "
    "whether the difference recurs.",
)
_NOTABLE_SPILLOVER = 0.1
_MORE_DATA = "more tissue or more replicates would narrow the estimate."
#: For each verdict, its reason and what to try next.
_REASONS: dict[str, tuple[str, str]] = {
    Verdict.SUGGESTIVE: (
        "Alone it would be significant, but among so many tests such p-values also arise by chance.",
        "treat it as a candidate, to be confirmed in other tissue.",
    ),
    Verdict.RAISED_BY_DRIFT: _DRIFT,
    Verdict.LOWERED_BY_DRIFT: _DRIFT,
    Verdict.DIFFERS_BY_DRIFT: _DRIFT,
    Verdict.NOT_REPLICATED: (
        "The cells of one replicate are not independent evidence. Beside the variation between replicates, the "
        "difference is too small to conclude that others would show it.",
        "vd.get.section_effects_df has each replicate's value, and vd.get.power_df says how many a study would need.",
    ),
    Verdict.CIRCULAR: (
        "Clustering separates cells by the very genes that are then tested, even if those are noise. The other genes "
        "do not confirm this difference. A real cluster that only this gene sets apart would look the same.",
        "if the labels were not made from these counts, pass clustered=False. Otherwise confirm the cluster with "
        "vd.tl.split_counts, or in other tissue.",
    ),
    Verdict.OTHER_TYPES: (
        "Another cell type in the same spots changes in this gene, and errors in the proportions pass on enough of "
        "that change to account for most of this one.",
        "read the gene's rows for the other cell types.",
    ),
    Verdict.NO_SIGN: ("Chance alone often gives as much.", ""),
    Verdict.UNCERTAIN: ("That does not show that there is no change: the interval includes a twofold one.", _MORE_DATA),
    Status.FEW_COUNTS: (
        "With so few counts it could hardly be significant, so it is left out of the correction for multiple testing.",
        "pool sections, compare larger groups, or test a score of related genes with values=.",
    ),
    Status.SPILLOVER: (
        "Segmentation gives each cell some transcripts of its neighbours, so this change may not be the cells' own. "
        "It is therefore not counted as a discovery.",
        "check the gene in cells that lie far from the type that expresses it. cell_type_key=False turns this off.",
    ),
    Status.NO_COUNTS: ("It has no counts in the cells that were compared.", ""),
    Status.NO_VARIATION: ("Its values, or the predictor's, do not vary in the cells that were compared.", ""),
    Status.FEW_CELLS: (
        "One side has too few cells, or spots that hold the cell type.",
        "merge small groups, strata or types.",
    ),
    Status.FEW_REPLICATES: ("Too few replicates have both the cells for this comparison and counts of the gene.", ""),
    Status.COLLINEAR: ("A covariate already determines what was compared.", "leave that covariate out of the call."),
    Status.FAILED: ("The model could not be fitted to its values.", "check them for extreme numbers."),
    Status.NOT_EXPRESSED: ("The spots show too little of it in this cell type to measure a change.", ""),
    Status.ALIKE_TYPES: (
        "This type's proportions follow those of others, so their counts cannot be told apart.",
        "add up the proportions of types that go together.",
    ),
    Status.NOT_MEASURED: (
        "It has no count at all in one condition, as if that condition's panel lacked it.",
        "if it was measured, test it by itself with mask_var=.",
    ),
    Status.BACKGROUND: (
        "Its counts do not rise above those that any probe collects, so they say little about expression.",
        "background=False tests the counts as they are.",
    ),
}


def explain_row(row: pd.Series, gene_rows: pd.DataFrame, sections: pd.DataFrame | None) -> str:
    """Explain one row of the table, given all rows of its gene and, if there are any, its effects per section."""
    verdict, effect = row["verdict"], effect_column(row.index)
    reason, advice = _REASONS.get(verdict if row["status"] == Status.OK else row["status"], ("", ""))
    is_discovery = row["pval_adj"] < ALPHA
    lines = [f"{row['gene']}, {comparison_name(row.to_dict())}: {verdict}."]
    if np.isfinite(row["pval"]):
        lines.append(" ".join(filter(None, [_size(row, effect), _detection(row), _agreement(row, effect, sections)])))
        lines.append(" ".join([*_evidence(row), reason or _meaning(row, effect)]))
        if not is_discovery and row["status"] == Status.OK:
            lines.append(_detectable(row, effect))
            if (rival := _rival(row, gene_rows)) is not None:
                lines.append(
                    f"It stands out more in {rival['group']} ({fold(rival['log2fc'])} above its own rest), which is "
                    "part of the rest here."
                )
                advice = "choose what to compare with, by reference=, or compare all pairs, by pairwise=True."
    else:
        lines.append(f"It was not tested. {reason}".strip())
    return "\n".join(filter(None, [*lines, advice and f"Next: {advice}"]))


def _size(row: pd.Series, effect: str | None) -> str:
    if effect is None:
        if "strongest" in row:
            return f"The comparison with the smallest p-value is that of {row['strongest']!r}."
        return _curve(row)
    scale = _scale(row)
    value, margin = row[effect] * scale, float(margin_of_error(row[f"{effect}_se"], row["dof"])) * scale
    numbers = f"{effect} {rounded(value)}, 95% interval {rounded(value - margin)} to {rounded(value + margin)}"
    if _has_no_scale(row):
        return f"The estimate, per unit if the predictor is a number, is {numbers}."
    amount = _change(value, effect)
    if row["test"] == Kind.TREND:
        sides = (
            f"where {row['group']} is {rounded(row['along_high'], 3)} than where it is {rounded(row['along_low'], 3)}"
        )
        sides += ", the ends of its usual range"
    else:
        sides = f"in {row['group']} than in {'the rest' if row['test'] == Kind.REST else row['reference']}"
    if "condition" in row:
        subject = "ratio" if effect == "log2fc" else "difference"
        conditions = f"in {row['condition']} than in {row['reference_condition']}"
        return f"Its {subject} between the two sides is {amount} {conditions} ({numbers})."
    return f"By the estimate it is {amount} {sides} ({numbers})."


def _curve(row: pd.Series) -> str:
    effect = "log2fc" if "mean_expression" in row else "difference"
    features = [f"varies by {_amount(row['amplitude'], effect)}"]
    if "net_change" in row:  # before this column, `peak` and `trough` were given for every curve
        features.append(f"ends {_change(row['net_change'], effect)} than it starts")
        turns = [name for name in ("peak", "trough") if np.isfinite(row[name]) and row["pval_adj"] < ALPHA]
        features += [f"has a {name} near {rounded(row[name], 3)}" for name in turns]
    return f"Its fitted curve {joined(features)}."


def _detection(row: pd.Series) -> str:
    if "type_share" in row:
        return f"This cell type accounts for about {np.clip(row['type_share'], 0, 1):.0%} of the gene's counts."
    if row["test"] not in (Kind.REST, Kind.PAIR) or "condition" in row or np.isnan(row.get("pct_group", np.nan)):
        return ""
    group, reference = (f"{rounded(100 * row[side])}%" for side in ("pct_group", "pct_reference"))
    return f"It is detected in {group} of the group's cells or spots, against {reference}."


def _agreement(row: pd.Series, effect: str | None, sections: pd.DataFrame | None) -> str:
    if sections is None or effect is None or effect not in sections or "condition" in row or row[effect] == 0:
        return ""
    effects = sections[effect].dropna() * _scale(row)
    if len(effects) < 2:
        return ""
    n_agreeing = (np.sign(effects) == np.sign(row[effect])).sum()
    return (
        f"The direction is the same in {n_agreeing} of {counted(len(effects), 'section')}, whose {effect} runs "
        f"from {rounded(effects.min())} to {rounded(effects.max())}."
    )


def _evidence(row: pd.Series) -> list[str]:
    across = (
        f"Across {row['n_replicates']} replicates" if row["n_replicates"] else "With spatial correlation allowed for"
    )
    adjusted = f" ({_p(row['pval_adj'], 'adjusted p')})" if np.isfinite(row["pval_adj"]) else ""
    sentences = [f"{across}, {_p(row['pval'])}{adjusted}."]
    if np.isfinite(nonspatial := row.get("z_nonspatial", row.get("score_nonspatial", np.nan))):
        sentences.append(f"A test that takes every cell as independent gives {_p(two_sided(nonspatial))}.")
    if np.isfinite(row.get("z_uncorrected", np.nan)):
        sentences.append(
            f"The gene was tested on clusters found again without it, which keep {np.clip(row['recovery'], 0, 1):.0%} "
            f"of the contrast between yours. Your own would give {_p(two_sided(row['z_uncorrected']))}."
        )
    if row.get("spillover", 0) > _NOTABLE_SPILLOVER and row["verdict"] not in (Verdict.NO_SIGN, Verdict.UNCERTAIN):
        sentences.append(f"Neighbouring cells' transcripts can explain {row['spillover']:.0%} of the effect.")
    return sentences


def _meaning(row: pd.Series, effect: str | None) -> str:
    if not row["pval_adj"] < ALPHA:
        return ""
    if row["n_replicates"]:
        return "The effect is large beside the variation between replicates, so it is a claim about their population."
    meaning = "That is more than its drift across the tissue explains. It need not hold for other individuals."
    if effect is not None and abs(row[effect]) < margin_of_error(row[f"{effect}_se"], row["dof"]):
        meaning += " The test also compares close neighbours, so it is surer of the direction than the interval is."
    return meaning


def _detectable(row: pd.Series, effect: str | None) -> str:
    if effect is None or row["verdict"] == Verdict.CIRCULAR or not np.isfinite(row[f"detectable_{effect}"]):
        return ""
    size = row[f"detectable_{effect}"] * _scale(row)
    amount = f"{rounded(size)} in {effect}" if _has_no_scale(row) else _amount(size, effect)
    found = f"of {amount} would usually reach p < 0.001."
    if row["test"] in (Kind.REST, Kind.PAIR) and np.isfinite(step := row.get(f"border_{effect}", np.nan)):
        return f"Between close neighbours of the two sides it is {_change(step, effect)}. A step up {found}"
    return f"A rise {found}"


def _rival(row: pd.Series, gene_rows: pd.DataFrame) -> pd.Series | None:
    """Return the row of another group, in the same stratum, in which a gene that is not lowered stands out more."""
    if row["test"] != Kind.REST or "log2fc" not in row or "condition" in row:
        return None
    strata = list(gene_rows.columns.intersection(["within", "cell_type"]))
    others = gene_rows[(gene_rows[strata] == row[strata]).all(axis=1) & (gene_rows["group"] != row["group"])]
    is_raised = (others["pval"] < ALPHA) | (others.get("pval_nonspatial", others["pval"]) < ALPHA)
    rivals = others[is_raised & (others["log2fc"] > row["log2fc"]) & (row["log2fc"] > 0)]
    return rivals.iloc[int(rivals["log2fc"].argmax())] if len(rivals) else None


def _has_no_scale(row: pd.Series) -> bool:
    """Whether the effect may be a slope per unit of a predictor whose range is not known."""
    return bool(row["test"] == Kind.CONTRAST or (row["test"] == Kind.TREND and "along_low" not in row))


def _scale(row: pd.Series) -> float:
    return float(row["along_high"] - row["along_low"]) if "along_low" in row else 1.0


def _amount(value: float, effect: str) -> str:
    return fold(value) if effect == "log2fc" else rounded(abs(value))


def _change(value: float, effect: str) -> str:
    return f"{_amount(value, effect)} {'higher' if value > 0 else 'lower'}"


def _p(value: object, name: str = "p") -> str:
    number = float(np.asarray(value))
    return f"{name} < 1e-300" if number < 1e-300 else f"{name} = {number:.2g}"
