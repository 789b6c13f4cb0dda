"""Pieces of error messages."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


def listing(items: Iterable[object], limit: int = 20) -> str:
    """Quote the first `limit` items and count the others."""
    quoted = [repr(str(item)) for item in items]
    more = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more if quoted else "none"


def check_choice(argument: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not among the `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{argument}={value!r} is not one of {listing(choices)}.")


def suggestion(key: object, available: Iterable[object]) -> str:
    """Name the near matches of a missing key or, failing that, what there is."""
    names = {str(name).lower(): name for name in available if name is not None}
    near = [names[match] for match in get_close_matches(str(key).lower(), names)]
    return f"Did you mean {listing(near)}?" if near else f"Available: {listing(names.values())}."
