"""Makes `benchmarks` importable. It is not installed, and the checkout is not on `sys.path`."""

import sys
import types

from support.builds import CHECKOUT

sys.modules["benchmarks"] = types.ModuleType("benchmarks")
sys.modules["benchmarks"].__path__ = [str(CHECKOUT / "benchmarks")]
