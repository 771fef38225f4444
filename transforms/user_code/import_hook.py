"""A `sys.meta_path` finder that imports user code from its copy, and reports imports of user code that has no copy."""

import importlib.util
import os
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from .module_search import is_library_package, is_library_root


@dataclass(eq=False)
class ImportHook:
    copied_files: Mapping[str, str]
    """The path of each copied module, by name. It takes precedence over directories that user code adds to sys.path."""
    tracked_names: Container[str]
    handle_untracked_import: Callable[[str, str], None]
    """Takes a module's name and import root. It may raise to fail the import."""
    source_roots: Sequence[str] = ()
    """The directories that the modules were copied from. Only the launcher has them."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self.copied_files:
            return importlib.util.spec_from_file_location(name, self.copied_files[name])
        parents = name.split(".")[:-1]
        is_user_import = _get_importer_name() in self.tracked_names
        is_in_copied_package = bool(parents) and parents[0] in self.copied_files
        if name in self.tracked_names or is_library_package(name) or not (is_user_import or is_in_copied_package):
            return None
        # A package is copied in part, and the launcher's own program may import the rest of it.
        original_path = [os.path.join(root, *parents) for root in self.source_roots]
        spec = PathFinder.find_spec(name, path) or PathFinder.find_spec(name, original_path)
        if not spec or not spec.origin or not spec.origin.endswith(".py"):
            return spec if is_in_copied_package else None
        root = str(Path(spec.origin).absolute().parents[len(parents) + bool(spec.submodule_search_locations)])
        if is_library_root(root):
            return None
        if is_user_import:
            self.handle_untracked_import(name, root)
        return spec


def _get_importer_name() -> str:
    """Return the name of the module whose import called `ImportHook.find_spec`."""
    frame = sys._getframe(2)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))
