"""Inputs in the format of `corpus.generate_documents` whose text is not recombined, so no document occurs twice.

The source limits the size: `megabytes` is a maximum.
"""

import re
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from random import Random

from benchmarks.corpus import create_if_missing, read_package_texts, serialize_json_line

_DICTIONARY_DOCUMENT = re.compile(r"(?s).{4000}.*?\n\n(?=\S)|.+")
"""Whole dictionary entries that total at least 4,000 characters, or the remainder."""


def generate_unique_text(directory: Path, megabytes: float, file_count: int = 1, seed: int = 0) -> list[Path]:
    """Generates documents from Debian's dictionary and manuals, with their markup and line breaks: about 80 MB."""

    def read_documents() -> Iterator[str]:
        for dictionary in read_package_texts("dict-gcide"):
            yield from _DICTIONARY_DOCUMENT.findall(dictionary)
        yield from read_package_texts("linux-doc")
        yield from read_package_texts("python3-doc")

    return _write_documents(directory, "unique_text", megabytes, file_count, seed, read_documents)


def generate_code(directory: Path, megabytes: float, file_count: int = 1, seed: int = 0) -> list[Path]:
    """Generates one document per Python source file of the standard library and the installed packages."""

    def read_documents() -> Iterator[str]:
        roots = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")]
        for path in sorted({path for root in roots for path in root.rglob("*.py") if path.is_file()}):
            text = path.read_bytes().decode(errors="ignore")
            # tokenbeam encodes a special token in a document as text, but gigatoken encodes it as the token.
            if "<|endoftext|>" not in text:
                yield text

    return _write_documents(directory, "code", megabytes, file_count, seed, read_documents)


def _write_documents(
    directory: Path,
    name: str,
    megabytes: float,
    file_count: int,
    seed: int,
    read_documents: Callable[[], Iterable[str]],
) -> list[Path]:
    """Shuffles the distinct documents, and divides the first `megabytes` of them evenly among `file_count` files."""

    def write_files(corpus_directory: Path) -> None:
        documents = list(dict.fromkeys(filter(str.strip, read_documents())))
        Random(seed).shuffle(documents)
        contents = [bytearray() for _ in range(file_count)]
        for document in documents:
            smallest_content = min(contents, key=len)
            if len(smallest_content) >= megabytes * 1e6 / file_count:
                break
            smallest_content += serialize_json_line(text=document)
        corpus_directory.mkdir(exist_ok=True)
        for index, content in enumerate(contents):
            (corpus_directory / f"part-{index:05}.jsonl").write_bytes(content)

    path = directory / f"{name}-{megabytes:g}mb-{file_count}files-seed{seed}"
    return sorted(create_if_missing(path, write_files).iterdir())
