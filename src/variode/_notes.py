"""The notes of a call: each choice that variode made, and whatever it left out."""

import logging
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import scipy

from variode._arrays import Mask
from variode._settings import settings
from variode._version import __version__

_current: ContextVar[list[str]] = ContextVar("notes")


def note(sentence: str) -> None:
    """Record a whole sentence for the summary of the running call. Worker threads cannot reach that record."""
    notes = _current.get([])
    if sentence not in notes:
        notes.append(sentence)
        logging.getLogger("variode").info("%s", sentence)


def note_left_out(is_left_out: Mask, lacking: str, noun: str = "cell") -> None:
    """Note how many cells take no part, if any, and what they are `lacking`."""
    if count := np.count_nonzero(is_left_out):
        note(f"{count:,} {noun}{' is' if count == 1 else 's are'} left out for lack of {lacking}.")


@contextmanager
def taking_notes() -> Iterator[list[str]]:
    """Collect the notes of one call. An error shows them, since a guess may have led to it."""
    notes: list[str] = []
    token = _current.set(notes)
    try:
        yield notes
    except ValueError as error:
        for sentence in notes:
            error.add_note(sentence)
        raise
    finally:
        _current.reset(token)


def call_record() -> dict[str, Any]:
    """Return what is stored with every result: the running call's notes, and the versions that computed it."""
    versions = {"variode": __version__, "Python": platform.python_version()}
    return {
        "notes": list(_current.get([])),
        "versions": versions | {"NumPy": np.__version__, "SciPy": scipy.__version__},
    }


def tell(compose: Callable[[], str]) -> None:
    """Show a text, unless `settings.verbose` is off. Like scanpy's messages, it goes to stderr except in a notebook."""
    if settings.verbose:
        print(compose(), file=sys.stdout if "ipykernel" in sys.modules else sys.stderr)
