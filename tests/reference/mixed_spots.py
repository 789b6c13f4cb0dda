"""Simulated spots that mix cell types, and their tests done slowly: gene by gene, with dense matrices."""

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp


class Tissue:
    """A square of spots whose composition drifts, with a region that is rich in the first type.

    Half of the genes are markers of one type. `rates` (types, genes) are the true ones, per 10,000 molecules.
    """

    def __init__(self, seed=0, side=26, n_types=3, n_genes=150):
        self.rng = rng = np.random.default_rng(seed)
        self.xy = np.indices((side, side)).reshape(2, -1).T * 1.0
        distances = np.linalg.norm(self.xy[:, None] - self.xy, axis=2)
        self.root = np.linalg.cholesky(np.exp(-distances / (side / 6)))
        self.is_inside = self.xy[:, 0] + 2 * np.sin(self.xy[:, 1] / 3) < side / 2
        odds = np.exp(0.6 * self.fields(n_types) + 1.2 * np.outer(self.is_inside, np.arange(n_types) == 0))
        self.shares = normalised(rng.gamma(5 * normalised(odds) + 0.02))
        self.depth = rng.lognormal(np.log(5000), 0.4, len(self.xy))
        self.names = [f"type{kind}" for kind in range(n_types)]
        self.rates = rng.lognormal(2, 0.8, n_genes) * rng.lognormal(0, 0.3, (n_types, n_genes))
        is_owner = np.arange(n_types)[:, None] == np.arange(n_genes) % n_types
        self.rates[:, n_genes // 2 :] *= 3 * is_owner[:, n_genes // 2 :]

    def fields(self, count):
        return self.root @ self.rng.normal(size=(len(self.xy), count))

    def draw(self, factors=None, *, field=0.0, proportions=None):
        """`factors` maps a type to what multiplies its rates (spots, genes); `field` is each type's own log SD."""
        rng, means = self.rng, 0
        for kind, rates in enumerate(self.rates):
            own = np.exp(field * self.fields(len(rates))) if field else 1.0
            own = own * rng.gamma(20, 1 / 20, (len(self.xy), len(rates))) * (factors or {}).get(kind, 1.0)
            means = means + self.shares[:, [kind]] * rates * own
        obs = {"region": np.where(self.is_inside, "in", "out"), "total_counts": self.depth, "x": self.xy[:, 0]}
        counts = sp.csr_matrix(rng.poisson(means * self.depth[:, None] / 1e4))
        adata = ad.AnnData(counts, obs=pd.DataFrame(obs).rename(index=str), obsm={"spatial": self.xy.copy()})
        table = self.shares if proportions is None else proportions
        adata.obsm["types"] = pd.DataFrame(table, adata.obs_names, self.names)
        return adata

    def raised(self, genes, fold, where=None):
        """Return the factors that raise these genes inside the region."""
        is_raised = np.isin(np.arange(self.rates.shape[1]), genes)
        return np.where(np.outer(self.is_inside if where is None else where, is_raised), fold, 1.0)

    def noisy(self):
        return normalised(self.rng.gamma(10 * self.shares + 0.05))

    def flattened(self):
        """Return proportions that are too even, as most deconvolutions leave them."""
        return normalised((self.shares + 0.02) ** 0.6 * self.rng.lognormal(0, 0.2, self.shares.shape))


def normalised(table):
    return table / table.sum(axis=1, keepdims=True)


def variance(fitted, counts, depth, dispersion):
    mean = np.maximum(fitted, 0) + 0.05 * depth * counts.sum() / depth.sum()
    return mean + dispersion * mean**2, mean


def leverages(design, depth):
    return np.diag(design @ np.linalg.pinv(design / np.sqrt(depth)[:, None])) / np.sqrt(depth)


def common_fit(counts, exposure, depth):
    """Return one gene's weights and dispersion after two rounds of weighted least squares."""
    weights, dispersion, kept = 1 / depth, 0.1, np.maximum(1 - leverages(exposure, depth), 0.1)
    for _ in range(2):
        fitted = exposure @ np.linalg.lstsq(exposure * np.sqrt(weights)[:, None], counts * np.sqrt(weights))[0]
        old, mean = variance(fitted, counts, depth, dispersion)
        dispersion = max((((counts - fitted) ** 2 / kept - mean) / old).sum() / (mean**2 / old).sum(), 0)
        weights = 1 / variance(fitted, counts, depth, dispersion)[0]
    return weights, dispersion


def differences(counts, exposure, depth, membership):
    """Return one gene's rates (2, types), and each difference's variance by the model, the residuals and the null."""
    weights, dispersion = common_fit(counts, exposure, depth)
    design = np.hstack([exposure * (1 - membership)[:, None], exposure * membership[:, None]])
    solver = np.linalg.pinv(design * np.sqrt(weights)[:, None]) * np.sqrt(weights)
    rates, n_types = (solver @ counts).reshape(2, -1), exposure.shape[1]
    squares = (counts - design @ rates.ravel()) ** 2 / np.maximum(1 - leverages(design, depth), 0.1)
    variances = []
    for kind in range(n_types):
        pull, null = solver[n_types + kind] - solver[kind], rates.copy()
        null[:, kind] = rates[:, kind].mean()
        modelled, at_null = (variance(design @ own.ravel(), counts, depth, dispersion)[0] for own in (rates, null))
        variances.append([pull**2 @ modelled, pull**2 @ squares, pull**2 @ at_null])
    return rates, np.transpose(variances)


def field_fit(residuals, mass, predictor, covariance):
    """Return the restricted log likelihood's two terms, the GLS slope, and the variances of the OLS and GLS slopes.

    The atoms have unit noise and a field with this `covariance`; slopes are in units of the error without a field.
    """
    root = np.sqrt(mass / mass.mean())
    design = np.column_stack([root, root * predictor])
    total = np.eye(len(root)) + covariance * np.outer(root, root)
    inverse, plain = np.linalg.inv(total), np.linalg.pinv(design)[1]
    information = design.T @ inverse @ design
    solver = np.linalg.solve(information, design.T @ inverse)
    left = residuals - design @ solver @ residuals
    log_det = sum(sign * np.linalg.slogdet(m)[1] for sign, m in ((1, total), (1, information), (-1, design.T @ design)))
    unit = plain @ plain
    shift = (solver[1] - plain) @ residuals / np.sqrt(unit)
    return log_det, left @ inverse @ left, shift, plain @ total @ plain / unit, solver[1] @ total @ solver[1] / unit
