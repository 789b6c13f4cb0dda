"""The models that `method=` names."""

from collections.abc import Callable
from typing import Any

from variode._spatial.field.covariance import Correlation
from variode._spatial.models.lmm import Lmm
from variode._spatial.models.protocol import Model
from variode._spatial.models.rate import Rate

#: Each is made from the field's correlation, and from whether the response holds counts.
MODELS: dict[str, Callable[[Correlation, bool], Model[Any]]] = {"rate": Rate, "lmm": Lmm}
