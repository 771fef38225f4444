"""Imports the user code that a version's config names, and checks that it is the code that the build ran."""

import base64
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from ...dataset.errors import ConfigError
from ...dataset.manifest import Manifest
from ..hashing import compute_digest
from ..user_code import load_reference
from ..user_code.installation import get_module_name
from ..user_code.module_search import OWN_PACKAGE


def find_map_reference(manifest: Manifest) -> str | None:
    """Return the `input.map` that an input must pass through to be like a row of the build."""
    options = manifest.config["input"]
    sources = (options.get("sources") or {}).values()
    references = {source.get("map") for source in sources} or {options.get("map")}
    if None in references:  # The rows of at least one source reached the task unchanged.
        return None
    if len(references) > 1:
        raise ConfigError(
            f"encode cannot choose among the maps of input.sources ({', '.join(sorted(references))}). "
            "Encode with a version whose sources have the same map, or of which one has none."
        )
    reference: str = references.pop()
    return reference


def import_user_code(references: Iterable[str], manifest: Manifest) -> None:
    """Import `references`. Raises ConfigError if one is missing, or if a file differs from the build's."""
    for reference in references:
        try:
            load_reference(reference)
        except ConfigError as error:
            raise ConfigError(
                f"encode runs {reference}, as the build did, and a version does not contain that code. "
                f"Put its module on the import path. {error}"
            ) from error
    digests = {path: digest for path, digest in manifest.code_digests.items() if not path.startswith(f"{OWN_PACKAGE}/")}
    for root in _find_import_roots(digests) if references else []:
        for relative_path, expected in digests.items():
            if (path := root / relative_path).is_file() and expected not in _compute_digests(path):
                raise ConfigError(
                    f"{path} differs from the file that version {manifest.version} was built with, so encode could "
                    "give other features than the model was trained on. Use that file, or build again."
                )


def _find_import_roots(relative_paths: Iterable[str]) -> set[Path]:
    """Return the directories that the imported modules among `relative_paths` were found in."""
    files = {path: getattr(sys.modules.get(get_module_name(path)), "__file__", None) for path in relative_paths}
    return {Path(file.removesuffix(path)) for path, file in files.items() if file and file.endswith(path)}


def _compute_digests(path: Path) -> list[str]:
    """Return the digests that `UserCode.compute_file_digests` gives `path` as a data file and as a module."""
    content = path.read_bytes()
    digests = [compute_digest(base64.b64encode(content).decode())]
    return [*digests, compute_digest(importlib.util.decode_source(content))] if path.suffix == ".py" else digests
