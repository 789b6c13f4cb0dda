"""Why a row of a spatial test has, or lacks, a p-value."""

from enum import StrEnum


class Status(StrEnum):
    """The values of the `status` column."""

    OK = "ok"
    NO_COUNTS = "no counts"
    NO_VARIATION = "no variation"
    FEW_CELLS = "too few cells"
    FEW_REPLICATES = "too few replicates"
    COLLINEAR = "collinear covariate"
    SPILLOVER = "explained by neighbours"
    FAILED = "fit failed"
    NOT_EXPRESSED = "not expressed by the type"
    ALIKE_TYPES = "collinear cell types"
    FEW_COUNTS = "too few counts"
    BACKGROUND = "within the background"
    NOT_MEASURED = "not measured on one side"

    @property
    def code(self) -> int:
        """The position by which it is stored."""
        return list(Status).index(self)


class UntestableError(ValueError):
    """A comparison cannot be made. The others go on, unless none is left."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[type, tuple[Status, str]]:
        return type(self), (self.status, str(self))
