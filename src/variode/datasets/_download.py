"""Fetching the files of the public data sets, once."""

from pathlib import Path, PurePosixPath

import pooch

HOST = "https://raw.githubusercontent.com"
CHECKSUMS = Path(__file__).with_name("checksums.txt")


def fetch(address: str) -> Path:
    """Return the cached copy of a file, downloading it if it is absent or damaged.

    `address` is `owner/repository/commit/path`. The cache holds each file under its own name.
    """
    name = PurePosixPath(address).name
    cache = pooch.create(pooch.os_cache("variode"), HOST, env="VARIODE_DATA", urls={name: f"{HOST}/{address}"})
    cache.load_registry(CHECKSUMS)
    return Path(cache.fetch(name))
