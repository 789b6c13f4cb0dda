"""The settings that apply to every call."""

from dataclasses import dataclass


@dataclass(slots=True)
class Settings:
    """The type of `variode.settings`.

    Attributes
    ----------
    verbose
        Whether each tool ends by showing its summary. :func:`variode.get.summary` returns it in any case.
    """

    verbose: bool = True


settings = Settings()
