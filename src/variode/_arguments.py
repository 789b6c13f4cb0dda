"""Hands a public function's arguments to the dataclass that checks them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any


def from_arguments[T](settings: type[T], arguments: Mapping[str, Any], **computed: Any) -> T:
    """Make a dataclass from the `arguments` that have its fields' names, and from the `computed` fields."""
    given = {field.name: arguments[field.name] for field in fields(settings) if field.name in arguments}  # type: ignore[arg-type]
    return settings(**given | computed)
