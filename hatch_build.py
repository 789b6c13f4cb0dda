"""Makes the package's description from the README, whose relative links would lead nowhere in a package index."""

import os
import re
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

RELATIVE_LINK = re.compile(r"(?P<picture>!?)\[(?P<text>[^\]]*)\]\((?!\w+:|#)(?P<path>[^)\s]+)\)")


def description(readme: str, repository: str | None, tag: str) -> str:
    """Point relative links at a tag of a GitHub repository. Without one, name their files and leave pictures out."""

    def rewrite(link: re.Match[str]) -> str:
        picture, text, path = link.groups()
        if repository:
            return f"{picture}[{text}]({repository}/{'raw' if picture else 'blob'}/{tag}/{path})"
        if picture:
            return ""
        return f"`{path}`" if text == path else f"{text} (`{path}`)"

    return RELATIVE_LINK.sub(rewrite, readme)


class ReadmeHook(MetadataHookInterface):
    """Fills in `readme`. The release workflow gives the repository's address in `VARIODE_REPOSITORY`."""

    def update(self, metadata: dict[str, Any]) -> None:
        """Set the description."""
        readme = Path(self.root, "README.md").read_text("utf-8")
        text = description(readme, os.environ.get("VARIODE_REPOSITORY"), f"v{metadata['version']}")
        metadata["readme"] = {"content-type": "text/markdown", "text": text}
