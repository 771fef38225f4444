"""Installs the three source directories under `tokenbeam`, together with the tokenizers 1.0 engine.

transformers requires tokenizers 0.23, and pip cannot install two versions of one package. Version 1.0 is therefore
a build requirement, and its extension module is copied into this package. Remove this step when transformers
accepts 1.0.
"""

import shutil
import sys
from importlib import metadata
from pathlib import Path
from typing import override

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

SOURCE_DIRECTORIES = ["dataset", "pipeline", "transforms"]


class CopyEngine(build_ext):
    """Copies the extension module and license of tokenizers 1.0 instead of compiling an extension."""

    @override
    def run(self) -> None:
        # Without build isolation, as on a worker started with --setup_file, only tokenizers 0.23 is installed.
        versions = [distribution.version for distribution in metadata.distributions(name="tokenizers")]
        if not any(version.startswith("1.0.") for version in versions):
            print("tokenizers 1.0 is not in the build environment: tokenbeam will use only 0.23", file=sys.stderr)
            self.extensions = []
            return
        if self.inplace:
            Path("transforms/tokenizer/_engine").mkdir(exist_ok=True)
        super().run()

    @override
    def build_extension(self, ext: Extension) -> None:
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        for file in metadata.files("tokenizers") or []:
            if file.suffix in (".so", ".pyd"):
                shutil.copy(file.locate(), target)
            elif file.name == "LICENSE":
                shutil.copy(file.locate(), target.with_name("LICENSE"))


setup(
    package_dir={f"tokenbeam.{name}": name for name in SOURCE_DIRECTORIES},
    packages=[f"tokenbeam.{name}" for name in find_packages(include=[f"{name}*" for name in SOURCE_DIRECTORIES])],
    package_data={"": ["py.typed", "*.json", "*.yaml", "*.jinja", "*.sh", "*.xml"]},
    ext_modules=[Extension("tokenbeam.transforms.tokenizer._engine.tokenizers", [], py_limited_api=True)],
    cmdclass={"build_ext": CopyEngine},
    options={"bdist_wheel": {"py_limited_api": "cp313"}},
)
