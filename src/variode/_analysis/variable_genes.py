"""The steps of the test for spatially variable genes: cut the cells into samples, scan, conclude."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from variode._analysis.conclusions import adjusted_columns
from variode._arrays import Floats, Indices, between, independent_columns, runs, split
from variode._input.counts.expression import Expression
from variode._input.request import Inputs
from variode._results.result import Result, build_result
from variode._spatial.sample import Hypothesis, Sample
from variode._spatial.variable.modes import cut_tiles
from variode._spatial.variable.residuals import CountResiduals, Residuals
from variode._spatial.variable.scan import SampleScan, ScanPool, ScanPools, Variation
from variode._spatial.variable.streaming import Stream
from variode._status import Status
from variode._trees import select, stack
from variode._wording import listing

FEWEST_CELLS = 10  # besides one for each covariate; the null distribution is too coarse below that
_SAMPLES_PER_PASS = 256  # each holds up to 2 MB of eigenvectors
_N_REGIONS = 16  # of a section, in place of labels: each still has the counts to show which genes differ
_STREAMED_TILE = 16  # cells; with fewer, the sums over tiles outweigh the stored values
_MOST_STREAMED = 2**24  # tiles times genes, 400 MB
_NO_COMPARISON = Hypothesis.of_groups(np.zeros((0, 1), dtype=bool))
_CURES = {
    Status.FEW_CELLS: f"Too few cells: a section needs {FEWEST_CELLS} at different positions, and one more for each "
    "covariate. Check within=, library_key= and mask_obs=.",
    Status.FEW_REPLICATES: "replicate_key= leaves one replicate. Pass library_key= instead, to pool its sections.",
}


def find_variable_genes(inputs: Inputs, corr_method: str) -> Result:
    """Test every gene in each stratum."""
    study, xy = inputs.study, inputs.coordinates()
    strata = study.by_stratum(np.flatnonzero(inputs.used))
    samples = [_samples(inputs, xy, rows) for rows in strata.values()]
    replicates = [study.replicates.codes[[sample.cells[0] for sample in stratum]] for stratum in samples]
    n_replicates = np.array([len(set(codes)) * study.has_replicates for codes in replicates])
    problems = [
        Status.FEW_CELLS if not stratum else Status.FEW_REPLICATES if count == 1 else None
        for stratum, count in zip(samples, n_replicates, strict=True)
    ]
    tested = np.flatnonzero([problem is None for problem in problems])
    if not len(tested):
        raise ValueError(_CURES[problems[0] or Status.FEW_CELLS])
    described = pd.DataFrame(({} if study.strata is None else {"within": list(strata)}), index=range(len(strata)))
    labels = [[] if name is None else [name] for name in strata]
    described["n_cells"] = [sum(len(sample.cells) for sample in stratum) for stratum in samples]
    described["n_sections"], described["n_replicates"] = [len(stratum) for stratum in samples], n_replicates

    if inputs.proportions is None:
        everyone, tile = [sample for stratum in samples for sample in stratum], np.full(len(xy), -1)
        tilings = inputs.workers.map(cut_tiles, [sample.xy for sample in everyone])
        for sample, tiles in zip(everyone, tilings, strict=True):
            tile[sample.cells] = tiles
        inputs = inputs.steady_across(_regions(everyone, tile))
        samples = [[replace(sample, depth=inputs.depth[sample.cells]) for sample in stratum] for stratum in samples]
        found = np.full((len(Variation._fields), len(strata), len(inputs.expression.genes)), np.nan)
        for batch in runs(np.array([len(samples[index]) for index in tested]), _SAMPLES_PER_PASS):
            found[:, tested[batch]] = _scan(inputs, tile, [(samples[i], replicates[i]) for i in tested[batch]])
    else:
        from variode._analysis.mixtures import scan_types

        names = inputs.proportions.names
        found, problems = scan_types(inputs, inputs.proportions, samples, replicates, problems)
        labels = [[*label, name] for label in labels for name in names]
        described = described.loc[described.index.repeat(len(names))].assign(cell_type=names * len(strata))
    untested = [f"{', '.join(label)}: {problem}" for label, problem in zip(labels, problems, strict=True) if problem]
    if untested:
        warnings.warn(f"Not tested, and left as NaN: {listing(untested, 10)}.", stacklevel=3)
    share, length, pval, mean = found.transpose(0, 2, 1)

    when_empty = Status.NO_COUNTS if inputs.proportions is None else Status.NOT_EXPRESSED
    when_empty = Status.BACKGROUND if inputs.expression.background else when_empty
    status = np.where(np.isfinite(pval), Status.OK.code, Status.NO_VARIATION.code)
    status[np.isnan(pval) & (mean == 0) & inputs.expression.is_counts] = when_empty.code
    for index, problem in enumerate(problems):
        if problem is not None:
            status[:, index] = problem.code
    columns = {"spatial_share": share, "length_scale": length, "pval": pval}
    columns |= adjusted_columns(pval, corr_method, has_strata=study.strata is not None)
    return build_result(
        inputs.expression.genes,
        columns=columns | {"mean": mean, "status": status},
        categories={"status": list(Status)},
        runs=described,
        params=inputs.params() | {"corr_method": corr_method},
        of_genes=inputs.request.values is None,
    )


def _regions(samples: list[Sample], tile: Indices) -> Indices:
    """Return the regions across which the depth is held steady, or a few abundant genes would move all the others."""
    regions = np.full(len(tile), -1)
    for number, sample in enumerate(samples):
        tiles = tile[sample.cells]
        regions[sample.cells] = number * _N_REGIONS + tiles * _N_REGIONS // (tiles.max() + 1)
    return regions


def _samples(inputs: Inputs, xy: Floats, rows: Indices) -> list[Sample]:
    """Return the samples of one stratum that are large enough, each with the covariates that vary in it."""
    samples = []
    for part in split(inputs.study.samples.codes[rows]):
        cells = rows[part]
        covariates = inputs.covariates.matrix[cells]
        covariates -= covariates.mean(axis=0)
        covariates = covariates[:, independent_columns(covariates.T @ covariates / len(cells))]
        if len(cells) >= FEWEST_CELLS + covariates.shape[1] and np.ptp(places := xy[cells], axis=0).any():
            no_design = np.zeros_like(cells), np.zeros((len(cells), 0)), _NO_COMPARISON
            samples.append(Sample(cells, places, inputs.depth[cells], covariates, *no_design))
    return samples


def _scan(inputs: Inputs, tile: Indices, strata: list[tuple[list[Sample], Indices]]) -> Variation:
    """Return arrays of strata by genes, from each stratum's samples and their replicates."""
    expression, samples = inputs.expression, [sample for stratum, _ in strata for sample in stratum]
    prepare = partial(SampleScan, is_counts=expression.is_counts)
    scans = inputs.workers.map(lambda sample: prepare(sample, tile=tile[sample.cells]), samples, "Factorising")
    members = between(np.cumsum([0, *(len(stratum) for stratum, _ in strata)]))
    replicates = [codes if inputs.study.has_replicates else None for _, codes in strata]
    pools = ScanPools([ScanPool(scans[span], codes) for span, codes in zip(members, replicates, strict=True)])

    plain = [fit for scan in scans if isinstance(fit := scan.residuals, CountResiduals) and fit.patterns is None]
    n_tiles, n_cells = sum(len(scan.modes.vectors) for scan in scans), sum(scan.n_cells for scan in scans)
    is_tall = n_cells >= _STREAMED_TILE * n_tiles and n_tiles * len(expression.var_names) <= _MOST_STREAMED
    if not (is_tall and len(plain) == len(scans)):
        return stack(expression.map_panels(pools.fit, panel=pools.panel, description="Testing genes"))
    found = select(tuple(_stream(expression, plain)), np.s_[..., expression.gene_index])
    scores = inputs.workers.map(lambda number: scans[number].score(found[number]), range(len(scans)))
    return stack([pool.join(scores[span]) for pool, span in zip(pools.pools, members, strict=True)])


def _stream(expression: Expression, samples: list[CountResiduals]) -> list[Residuals]:
    """Return the residuals of every gene of the matrix, from its totals and one more pass."""
    matrix, sample = expression.matrix, np.full(expression.n_cells, -1)
    for number, residuals in enumerate(samples):
        sample[residuals.rows] = number
    totals = expression.group_sums(sample, np.arange(len(expression.var_names)))
    fits = [residuals.of_zeros(total[None]) for residuals, total in zip(samples, totals, strict=True)]
    found = [of_zeros for _, _, of_zeros in fits]
    stream = Stream(samples, [(rates, scales) for rates, scales, _ in fits])
    for _, columns, parts in matrix.scan(stream, "Testing genes"):
        for number, tiles, sums, squares, powers in parts:
            found[number].sums[tiles, columns] += sums
            found[number].squares[tiles, columns] += squares
            found[number].powers[:, columns] += powers
    return found
