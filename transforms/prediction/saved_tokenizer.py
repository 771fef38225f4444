"""Loads the tokenizer that a version was built with, from the version's own files."""

import json
import tempfile
from pathlib import Path

from ...dataset import storage
from ...dataset.errors import TokenbeamError
from ...dataset.integrity import compute_checksum
from ...dataset.manifest import Manifest
from ..config.sections import TokenizerOptions
from ..tokenizer.export import SPEC_FILE
from ..tokenizer.spec import TokenizerSpec
from ..tokenizer.tokenizer import Tokenizer

_BACKEND_FILE = "tokenizer.json"


def load_saved_tokenizer(version_directory: str, manifest: Manifest) -> Tokenizer:
    with tempfile.TemporaryDirectory(prefix="tokenbeam-") as temporary_directory:
        directory = _copy_tokenizer_files(version_directory, manifest, Path(temporary_directory))
        spec = _read_spec(directory) if (directory / SPEC_FILE).exists() else _infer_spec(directory, manifest)
    # The fast paths give the reference engine's ids too, but repay their set-up only on megabytes of text.
    return Tokenizer(spec.model_copy(update={"name": manifest.tokenizer.name}), uses_fast_paths=False)


def _copy_tokenizer_files(version_directory: str, manifest: Manifest, target: Path) -> Path:
    """Copy the version's `tokenizer/` into `target`, check it against `manifest`, and return the copy."""
    paths = [path for path in manifest.files if path.startswith("tokenizer/") and ".." not in path.split("/")]
    for path in paths:
        try:
            storage.write(f"{target}/{path}", storage.read(f"{version_directory}/{path}"))
        except FileNotFoundError:
            raise TokenbeamError(f"{version_directory}/{path} is missing. Restore it, or build again.") from None
        if (expected := manifest.file_checksums.get(path)) and compute_checksum(f"{target}/{path}") != expected:
            raise TokenbeamError(f"{version_directory}/{path} has changed since the build. Restore it, or build again.")
    return target / "tokenizer"


def _read_spec(directory: Path) -> TokenizerSpec:
    backend = (directory / _BACKEND_FILE).read_text(encoding="utf-8")
    return TokenizerSpec.model_validate(json.loads((directory / SPEC_FILE).read_bytes()) | {"backend": backend})


def _infer_spec(directory: Path, manifest: Manifest) -> TokenizerSpec:
    """Derive the spec as a build does, with transformers, for a version without `SPEC_FILE`.

    The generic class keeps `tokenizer.json` as it is. A model's own class would rebuild the normalizer.
    """
    from transformers import PreTrainedTokenizerFast

    from ..tokenizer.loading import save_tokenizer

    options = TokenizerOptions.model_validate(manifest.config["tokenizer"])
    # Release 0.1.0 did not save `truncation_side`.
    side = {key: value for key, value in options.options.items() if key == "truncation_side"}
    spec = save_tokenizer(PreTrainedTokenizerFast.from_pretrained(directory, **side), options, directory / "copy")
    # `Dataset.encode` omits the decoder's features, so their start token can be any.
    return spec.model_copy(update={"pad_id": manifest.tokenizer.pad_id, "decoder_start_id": manifest.tokenizer.pad_id})
