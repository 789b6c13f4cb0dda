"""A paragraph for a paper's methods, put together from the settings that a call stored."""

from collections.abc import Callable, Iterator
from typing import Any

from variode._kinds import Kind
from variode._report.phrases import Params, conditioning, counted, joined, question, replicate_columns, span
from variode._results.result import Result
from variode._results.store import StoredCall
from variode._results.verdicts import ALPHA
from variode._status import Status

#: Each citation as the text has it, and its reference.
_REFERENCES = {
    "Benjamini and Hochberg, 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical "
    "and powerful approach to multiple testing. Journal of the Royal Statistical Society B 57, 289-300.",
    "Neufeld et al., 2023": "Neufeld A, Popp J, Gao L, Battle A, Witten D (2023). Negative binomial count splitting "
    "for single-cell RNA sequencing data. arXiv:2307.12985.",
    "Ospina et al., 2024": "Ospina OE et al. (2024). Differential gene expression analysis of spatial "
    "transcriptomic experiments using spatial mixed models. Scientific Reports 14, 10967. "
    "doi:10.1038/s41598-024-61758-0",
    "Smyth, 2004": "Smyth GK (2004). Linear models and empirical Bayes methods for assessing differential expression "
    "in microarray experiments. Statistical Applications in Genetics and Molecular Biology 3, Article 3. "
    "doi:10.2202/1544-6115.1027",
    "Subramanian et al., 2005": "Subramanian A et al. (2005). Gene set enrichment analysis: a knowledge-based approach "
    "for interpreting genome-wide expression profiles. PNAS 102, 15545-15550. doi:10.1073/pnas.0506580102",
    "Wu and Smyth, 2012": "Wu D, Smyth GK (2012). Camera: a competitive gene set test accounting for inter-gene "
    "correlation. Nucleic Acids Research 40, e133. doi:10.1093/nar/gks461",
    "Zhao et al., 2022": "Zhao P, Zhu J, Ma Y, Zhou X (2022). Modeling zero inflation is not necessary for spatial "
    "transcriptomics. Genome Biology 23, 118. doi:10.1186/s13059-022-02684-0",
}
_SOFTWARE = ("variode", "Python", "NumPy", "SciPy")
_COVARIANCES = {"exponential": "an exponential", "matern32": "a Matérn 3/2", "gaussian": "a Gaussian"}
_CORRECTIONS = {
    **dict.fromkeys(("benjamini-hochberg", "fdr_bh"), "for the false discovery rate (Benjamini and Hochberg, 1995)"),
    "bonferroni": "by Bonferroni's method",
}


def methods_paragraph(call: StoredCall) -> str:
    """Describe any tool's call, and list the references that the description cites."""
    software, *libraries = (f"{name} {call.versions[name]}" for name in _SOFTWARE if name in call.versions)
    if libraries:
        software += f" ({', '.join(libraries)})"
    params = call.params | {"is_before_format_3": call.notes is None}
    text = " ".join(_PARAGRAPHS[call.kind](params, call.content, software))
    references = [reference for citation, reference in _REFERENCES.items() if citation in text]
    return "\n".join([text, "", "References", *references]) if references else text


def _spatial_test(params: Params, result: Result, software: str) -> Iterator[str]:
    runs, noun = result.runs, "gene" if result.of_genes else "score"
    yield f"We used {software} to test {question(params, counted(len(result.genes), noun))}."
    if params["test"] == Kind.CONTRAST:
        yield f"The contrasts were {joined(map(repr, runs['group'].unique()))}."
    yield from _reading(params)
    designs = [design for design in runs["design"].unique() if design != "untested"]
    sizes = [size for size in runs["n_replicates"].tolist() if size]
    is_between = bool(sizes) and designs != ["replicates"] and "condition" not in runs  # whole samples are compared
    yield from _model(params, is_between=is_between)
    if sizes:
        pairing = "" if designs == ["replicates"] else f", {joined(designs)}"
        yield (
            f"The {span(sizes)} replicates ({replicate_columns(params)}{pairing}) were the observations. Their "
            f"{'levels' if is_between else 'effects'} were compared by weighted least squares, with each {noun}'s "
            "variance moderated towards that of the others (Smyth, 2004)."
        )
    elif "sections" in designs:
        shared = "" if params["is_before_format_3"] else ", allowing for the pattern that they shared"
        yield (
            f"Sections ({params['library_key']!r}) were fitted separately and their evidence was pooled{shared}, so "
            "the inference is about these sections."
        )
    if params["test"] == Kind.CURVE:
        yield "The components of the curve were merged into one test."
    if params["test"] == Kind.JOINT:
        yield f"All comparisons were merged into one test of each {noun}."
    if params.get("clustered"):
        yield (
            "Since the labels came from clustering the same counts, the genes were split into folds, and each fold was "
            "tested on labels predicted from the other genes."
        )
    if params.get("descriptive"):
        yield "The labels came from a clustering and were taken as given, so the p-values serve only to rank."
    if params.get("cell_type_key"):
        yield (
            f"Effects that transcripts from neighbouring cells of other types ({params['cell_type_key']!r}) could "
            "explain were not counted as discoveries."
        )
    if result.has_status(Status.FEW_COUNTS).any():
        yield "Genes with too few counts were excluded before the correction, by a rule on their total count."
    yield _correction(params, f"over the {noun}s of each comparison", ALPHA)


def _reading(params: Params) -> Iterator[str]:
    if params.get("mask_obs"):
        yield f"Only the cells marked in {params['mask_obs']!r} were used."
    if params.get("background_source"):
        yield (
            f"Each segment's background was estimated from {params['background_source']}, and replaced by one in the "
            "study's usual proportion to the signal. Genes that did not rise above it were not tested."
        )
    if params.get("values") is None and params.get("offset", True):
        depth = f"the column {params['library_size']!r}" if params.get("library_size") else "the total count"
        steady = ", rescaled to follow the genes that did not change" * bool(params.get("steady_depth"))
        yield f"Counts were taken relative to {depth} of each cell or spot{steady}."


def _model(params: Params, *, is_between: bool) -> Iterator[str]:
    field = f"a Gaussian random field with {_COVARIANCES[params['covariance']]} covariance"
    if params.get("proportions"):
        yield "Each spot's expected count was the sum of the cell types' own rates, weighted by their proportions."
        if params.get("unlisted_types"):
            yield "Types that the proportions lacked were sought in the counts and, if found, fitted as well."
        if not is_between:
            yield f"The spatial variation of each type's rate was modelled as {field}."
    elif is_between:
        logged = "Log-normalised values were averaged" if params["method"] == "lmm" else "Counts were pooled"
        yield f"{'Scores were averaged' if params.get('values') else logged} within each replicate and condition."
    elif params["method"] == "lmm":
        yield f"Log-normalised values were fitted by a linear mixed model with {field} (Ospina et al., 2024)."
    else:
        values = "Mean scores" if params.get("values") else "Log-transformed counts"
        yield (
            f"{values} in small tiles of tissue were modelled as fixed effects, {field} for the spatial "
            "autocorrelation, and independent noise. Estimates and their errors were averaged over the posterior "
            "distribution of the field's range and variance."
        )
        if not (params["replicate_key"] or params.get("condition_key")):
            yield "Tests of the change between neighbouring tiles and of the overall change were merged into one."


def _correction(params: Params, family: str, alpha: float) -> str:
    method = _CORRECTIONS.get(params["corr_method"], f"by the method {params['corr_method']!r} of statsmodels")
    return f"P-values were adjusted {method} {family}, and called significant below {alpha}."


def _variable_genes(params: Params, result: Result, software: str) -> Iterator[str]:
    features = counted(len(result.genes), "gene" if result.of_genes else "score")
    yield ", ".join([f"We used {software} to test {features} for spatial variation", *conditioning(params)]) + "."
    yield from _reading(params)
    yield "Score tests of the residuals' spatial correlation at four scales were merged by Cauchy's rule."
    if params["replicate_key"]:
        yield f"A discovery required a pattern in more than half of the replicates ({replicate_columns(params)})."
    elif params["library_key"]:
        yield f"The evidence was pooled over sections ({params['library_key']!r})."
    yield _correction(
        params,
        "over all tests" if params["within"] or not params.get("proportions") else "within each cell type",
        params["alpha"],
    )


def _count_models(params: Params, result: Result, software: str) -> Iterator[str]:
    groups = f", in the whole tissue and in each group of {params['groupby']!r}" * bool(params["groupby"])
    yield (
        f"We used {software} to fit Poisson, negative binomial, zero-inflated Poisson and zero-inflated negative "
        f"binomial models to {', '.join([counted(len(result.genes), 'gene'), *conditioning(params)])}{groups}, by "
        "maximum likelihood (Zhao et al., 2022)."
    )
    yield from _reading(params)
    if params["library_key"]:
        yield f"Each section ({params['library_key']!r}) had its own rate."
    null = "an equal mixture of 0 and a chi-squared" if params["null"] == "boundary" else "a chi-squared"
    yield f"Nested models were compared by likelihood ratios, against {null} distribution with one degree of freedom."
    yield _correction(params, "over the fitted genes", ALPHA)


def _enrichment(params: Params, _: Any, software: str) -> Iterator[str]:
    ranking = "z score" if params["rank_by"] == "z" else "signed adjusted p-value"
    yield (
        f"We used {software} to rank the tested genes of each comparison by their {ranking}, and scored gene sets of "
        f"{params['min_size']} to {params['max_size']} genes by preranked GSEA (Subramanian et al., 2005) as "
        f"implemented in GSEApy, with {params['n_permutations']:,} permutations."
    )
    if params["allow_correlation"]:
        yield (
            "P-values came from a competitive test of each set's mean z score, whose variance was inflated by the "
            "correlation of the set's genes between regions or replicates (after Wu and Smyth, 2012)."
        )
    yield _correction({"corr_method": "fdr_bh"}, "over the sets of each ranking", ALPHA)


def _null_check(params: Params, tables: Any, software: str) -> Iterator[str]:
    rates = tables["summary"].query("shape == 'all' and test == 'spatial'").iloc[0]
    yield (
        f"To measure the rate of false positives, we used {software} to test {counted(rates['n_domains'], 'domain')} "
        f"drawn without regard to expression: {rates['p_below_0.05']:.1%} of the tests had p < 0.05, and "
        f"{rates['domains_with_marker']:.0%} of the domains had a discovery."
    )


def _variogram(_: Params, tables: Any, software: str) -> Iterator[str]:
    genes, fitted = (tables["fits"][name].unique() for name in ("gene", "covariance"))
    yield (
        f"We used {software} to compute the empirical semivariograms of {counted(len(genes), 'gene')}, and fitted "
        f"{joined(_COVARIANCES[name] for name in fitted)} covariance to each."
    )


def _count_splitting(params: Params, _: Any, software: str) -> Iterator[str]:
    yield (
        f"We used {software} to split each count into a training part ({params['fraction']:.0%}) and a test part, by "
        f"negative binomial count splitting (Neufeld et al., 2023) with "
        f"{'estimated' if params['is_estimated'] else 'given'} overdispersions."
    )


_PARAGRAPHS: dict[str, Callable[[Params, Any, str], Iterator[str]]] = {
    "spatial_de": _spatial_test,
    "spatially_variable_genes": _variable_genes,
    "zero_inflation_test": _count_models,
    "gsea": _enrichment,
    "null_check": _null_check,
    "variogram": _variogram,
    "split_counts": _count_splitting,
}
