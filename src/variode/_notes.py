"""What a call tells its user: each choice that variode made, and whatever it left out."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_current: ContextVar[list[str]] = ContextVar("notes")


def note(sentence: str) -> None:
    """Record a whole sentence for the summary of the running call. Worker threads cannot reach that record."""
    notes = _current.get([])
    if sentence not in notes:
        notes.append(sentence)
        logging.getLogger("variode").info("%s", sentence)


@contextmanager
def taking_notes() -> Iterator[list[str]]:
    """Collect the notes of one call."""
    notes: list[str] = []
    token = _current.set(notes)
    try:
        yield notes
    finally:
        _current.reset(token)
