"""A simulated study of several sections."""

from collections.abc import Sequence
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

from variode._arrays import Floats
from variode.datasets._genes import draw_genes
from variode.datasets._section import draw_section
from variode.datasets._settings import Seed, TissueSettings
from variode.datasets._tissue import tissue


def study(
    n_cells: int = 500,
    n_genes: int = 200,
    *,
    n_patients: int = 3,
    conditions: Sequence[str] = ("control", "disease"),
    paired: bool = False,
    n_sections: int = 1,
    n_condition_genes: int | None = None,
    n_interaction_genes: int = 0,
    patient_sd: float = 0.25,
    domain_effect_sd: float = 0.15,
    section_sd: float = 0.1,
    rng: Seed = 0,
    **options: Any,
) -> ad.AnnData:
    """Simulate sections from several patients and conditions, all in one coordinate frame.

    Every section has different domains and fields. The three standard deviations are on the log2 scale and are typical
    values: as in real studies, some genes vary between patients more than others.

    Parameters
    ----------
    n_cells
        Spots or cells in each section.
    n_genes
        Number of genes.
    n_patients
        Patients in each condition.
    conditions
        Names of the conditions. Effects are in the last one.
    paired
        Whether the same patients give sections in every condition.
    n_sections
        Sections of each patient in each condition.
    n_condition_genes
        Genes changed by `log2fc` throughout the last condition, up and down in turn. By default, a tenth of the genes.
    n_interaction_genes
        Genes raised by `log2fc` only in domain `D1` of the last condition.
    patient_sd
        Variation of a gene's baseline between patients.
    domain_effect_sd
        Variation of a gene's level in each domain between patients.
    section_sd
        Variation of a gene's baseline between one patient's sections.
    rng
        A seed or a generator.
    **options
        Any keyword of :func:`tissue`.

    Returns
    -------
    What :func:`tissue` returns, with `sample`, `patient` and `condition` in `obs`, the roles `condition` and
    `interaction`, and `condition_log2fc` and `interaction_log2fc` in `var`.
    """
    if isinstance(conditions, str) or min(n_patients, n_sections, len(conditions)) < 1:
        raise ValueError("A study needs a list of conditions, and at least one patient and one section in each.")
    options = {**(tissue.__kwdefaults__ or {}), **options}
    del options["rng"]
    settings, generator = TissueSettings(n_cells, n_genes, **options), np.random.default_rng(rng)
    if n_condition_genes is None:
        n_condition_genes = n_genes // 10 if len(conditions) > 1 else 0
    var = draw_genes(settings, generator, condition=n_condition_genes, interaction=n_interaction_genes)
    changed = var["role"] == "condition"
    var["condition_log2fc"] = np.where(changed, settings.log2fc * (-1) ** (changed.cumsum() + 1), 0.0)
    var["interaction_log2fc"] = np.where(var["role"] == "interaction", settings.log2fc, 0.0)
    in_first_domain = np.arange(settings.n_domains) == 0
    effect = var[["condition_log2fc"]].to_numpy() + var[["interaction_log2fc"]].to_numpy() * in_first_domain
    variability = generator.lognormal(0, 0.3, (n_genes, 1))

    def variation(sd: float, n_columns: int = 1) -> Floats:
        return variability * generator.normal(0, sd, (n_genes, n_columns))

    n_people = n_patients if paired else n_patients * len(conditions)
    baselines = [variation(patient_sd) + variation(domain_effect_sd, settings.n_domains) for _ in range(n_people)]
    sections, labels = [], []
    for arm, patient, _ in np.ndindex(len(conditions), n_patients, n_sections):
        person = (arm * n_patients + patient) % n_people
        shift = baselines[person] + variation(section_sd) + effect * (arm == len(conditions) - 1)
        sections.append(draw_section(settings, var, generator, shift))
        labels.append({"sample": f"S{len(sections)}", "patient": f"P{person + 1}", "condition": conditions[arm]})
    adata = ad.concat(sections, index_unique="-")
    adata.var = var
    for key, values in pd.DataFrame(labels).items():
        adata.obs[key] = pd.Categorical(values, values.unique()).repeat(n_cells)
    return adata
