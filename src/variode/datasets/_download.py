"""Downloads the files of the public data sets into a cache."""

from pathlib import Path, PurePosixPath

import pooch

HOST = "https://raw.githubusercontent.com"
CHECKSUMS = Path(__file__).with_name("checksums.txt")
_N_RETRIES = 2


def fetch(address: str) -> Path:
    """Return the cached copy of a file, downloading it if it is absent or differs from its listed checksum.

    `address` is `owner/repository/commit/path`. The cache holds each file under its base name.
    """
    name, url = PurePosixPath(address).name, f"{HOST}/{address}"
    cache = pooch.create(pooch.os_cache("variode"), HOST, env="VARIODE_DATA", retry_if_failed=_N_RETRIES)
    cache.registry[name], cache.urls[name] = None, url
    cache.load_registry(CHECKSUMS)
    try:
        return Path(cache.fetch(name, processor=_make_readable))
    except OSError as error:  # the errors of requests are OSErrors too
        raise OSError(
            f"Could not download {url} into {cache.abspath} ({type(error).__name__}). Without a network, put the file "
            "there yourself. To use another folder, name it in the environment variable VARIODE_DATA."
        ) from error


def _make_readable(path: str, action: str, cache: pooch.Pooch) -> str:
    """Let other users of a shared folder read a new file, which pooch creates for its owner only."""
    if action != "fetch":
        Path(path).chmod(0o644)
    return path
