"""`python -m tokenbeam.pipeline.precompile` compiles all kernels, so that an installation's first build need not."""

from importlib import import_module
from pathlib import Path

from .. import dataset, transforms
from ..dataset.kernels import compile_kernels

if __name__ == "__main__":
    for package in dataset, transforms:
        directory = Path(package.__path__[0])
        for path in directory.rglob("*.py"):
            if b"\n@kernel\n" in path.read_bytes():
                import_module(".".join([package.__name__, *path.relative_to(directory).with_suffix("").parts]))
    compile_kernels()
