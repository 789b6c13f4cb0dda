"""docs/architecture.md names the code that exists, and its "Add a model" and "Add a question" work as written."""

import pkgutil
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import variode as vd
from variode._analysis.spatial_test import SpatialSettings, run_test
from variode._design.plan import within_samples
from variode._design.question import Question
from variode._input.request import Request
from variode._kinds import Kind
from variode._parallel import Workers
from variode._spatial.combine.effects import Pool
from variode._spatial.models.protocol import Description, Pooled
from variode._spatial.models.rate import Rate
from variode._spatial.models.registry import MODELS
from variode._spatial.models.signed import UnitMeans
from variode._spatial.sample import Hypothesis
from variode._spatial.scores import Effects
from variode._spatial.sums import Summer


def test_each_step_is_in_the_file_that_the_page_names():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
    steps = re.findall(r"^\|[^|]+\| (`.+`) \| `([\w/]+)\.py` \|$", page, re.MULTILINE)
    assert len(steps) > 15
    for names, path in steps:
        module = "variode." + path.replace("/", ".")
        for name in re.findall(r"[\w.]+", names):
            assert pkgutil.resolve_name(f"{module}:{name}").__module__ == module


@pytest.fixture(scope="module")
def study():
    adata = vd.datasets.study(300, 60, n_domains=3, n_markers=9, log2fc=3)
    del adata.obs["total_counts"]  # so that the depth is the model's choice
    return adata


def test_a_model_gives_the_same_answer_under_another_name(study, monkeypatch):
    monkeypatch.setitem(MODELS, "renamed", Rate)
    adata = study.copy()
    vd.tl.spatial_de(adata, "domain", library_key="sample", method="renamed")
    assert adata.uns["spatial_de"]["params"]["steady_depth"]
    expected = vd.tl.spatial_de(study, "domain", library_key="sample", copy=True)
    pd.testing.assert_frame_equal(vd.get.spatial_de_df(adata), expected)


class Sides(NamedTuple):
    difference: np.ndarray
    precision: np.ndarray


class MeansInTissue:
    def __init__(self, sample):
        self.sample, self.summers = sample, [Summer(sample, sample.labels, np.ones(len(sample.cells)))]

    def fit(self, sums):
        sample, sizes = self.sample, self.sample.side_sizes()[self.sample.tested, :, None]
        means = sample.by_side(sums[0].values.whole())[sample.tested] / sizes
        variance = (sums[0].squares - (sizes * means**2).sum(axis=1)) / sample.dof
        return Sides(means[:, 1] - means[:, 0], 1 / (variance * (1 / sizes).sum(axis=1)))


@dataclass(frozen=True)
class Means:
    """Student's test of the stored values, which ignores space."""

    correlation: object
    is_counts: bool
    needs_counts, is_log_rate, tested, reported = False, False, "difference", {"difference": 1.0}

    def in_tissue(self, sample, parallel):
        return MeansInTissue(sample)

    def in_units(self, sample):
        return UnitMeans(sample)

    def pool(self, fits, pool):
        precision = pool(fits.precision)
        mean = pool(fits.precision * fits.difference) / precision
        return Pooled(mean * np.sqrt(precision), {"difference": Effects.of_linear(mean, 1 / precision)})

    def totals(self, fits):
        return np.ones_like(fits.precision)

    def describe(self, fits, sizes):
        z_nonspatial = self.pool(fits, Pool.of_all(len(sizes))).z[0]
        return Description(self.totals(fits).sum(axis=0), {}, {}, z_nonspatial)


def test_a_new_model_works_in_one_section_and_across_patients(study, monkeypatch):
    monkeypatch.setitem(MODELS, "means", Means)
    run = partial(vd.tl.spatial_de, groupby="domain", groups="D1", method="means", copy=True)
    one = study[study.obs["sample"] == study.obs["sample"].iloc[0]].copy()
    counts, inside = one.X.toarray().astype(float), (one.obs["domain"] == "D1").to_numpy()
    found = run(one).set_index("gene").loc[one.var_names]
    np.testing.assert_allclose(found["z"], stats.ttest_ind(counts[inside], counts[~inside]).statistic, rtol=1e-5)

    across = run(study, library_key="sample", replicate_key="patient").set_index("gene")
    assert (across["n_replicates"] == study.obs["patient"].nunique()).all()
    assert (across.loc[study.var["marker_of"] == "D1", "pval"] < 0.05).all()


@dataclass(frozen=True)
class EastAgainstWest(Question):
    """Does a gene differ between the two halves of each section?"""

    is_east: np.ndarray
    kind, n_comparisons, params = Kind.PAIR, 1, {"groupby": None}

    @property
    def codes(self):
        return self.is_east.astype(np.intp)

    def plan(self, cells, rows):
        build = partial(cells.family, rows, self.codes[rows], Hypothesis.of_groups(np.array([[False, True]])))
        return within_samples(build, [{"group": "east", "reference": "west"}], cells)


@pytest.mark.parametrize("replicate_key", [None, "patient"])
def test_a_new_question_is_stored_and_read_as_the_others_are(study, replicate_key):
    adata, keys = study.copy(), {"library_key": "sample", "replicate_key": replicate_key}
    is_east = adata.obsm["spatial"][:, 0] > np.median(adata.obsm["spatial"][:, 0])
    run_test(
        adata, adata, EastAgainstWest(is_east), SpatialSettings(request=Request(**keys), workers=Workers()), "halves"
    )
    adata.obs["half"] = pd.Categorical.from_codes(is_east.astype(int), ["west", "east"])
    expected = vd.tl.spatial_de(adata, "half", groups="east", reference="west", copy=True, **keys)
    columns = ["gene", "log2fc", "pval_adj", "verdict"]
    pd.testing.assert_frame_equal(vd.get.spatial_de_df(adata, key="halves")[columns], expected[columns])
    assert "east" in str(vd.get.summary(adata, key="halves"))
