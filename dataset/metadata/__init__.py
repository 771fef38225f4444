"""Writes the metadata files that other libraries need to open a version, without importing those libraries."""

from .. import storage
from ..manifest import Manifest
from . import huggingface, model_garden, tfds, tft


def write_metadata(directory: str, manifest: Manifest) -> None:
    for library in (tft, tfds, model_garden, huggingface):
        for path, content in library.render_files(manifest).items():
            storage.write(f"{directory}/{path}", content)
