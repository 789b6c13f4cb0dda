"""The kinds of spatial test. Code decides by these, never by a comparison's labels, which may be any text."""

from enum import StrEnum


class Kind(StrEnum):
    """The values of the `test` column. Only the first two have a `reference`; for the others it is blank."""

    REST = "group vs rest"
    PAIR = "group vs reference"
    CONTRAST = "contrast"
    TREND = "linear trend"
    CURVE = "smooth trend"
    JOINT = "joint"
