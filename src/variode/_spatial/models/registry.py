"""The models that `method=` names."""

from typing import Any, Protocol

from variode._spatial.field.covariance import Correlation
from variode._spatial.models.lmm import Lmm
from variode._spatial.models.protocol import Model
from variode._spatial.models.rate import Rate


class ModelClass(Protocol):
    """A model's class, which says what must be read before the model is made."""

    @property
    def needs_counts(self) -> bool:
        """Whether it takes counts with a steady depth, or else any values with their total."""

    def __call__(self, correlation: Correlation, is_counts: bool) -> Model[Any]:
        """Make the model from the field's correlation, and from whether the response holds counts."""


MODELS: dict[str, ModelClass] = {"rate": Rate, "lmm": Lmm}
