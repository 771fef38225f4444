"""Every path that a build uses."""

from dataclasses import dataclass
from typing import Self

from ..config.output import OutputOptions
from ..hashing import compute_digest


@dataclass(frozen=True)
class BuildLayout:
    dataset_directory: str
    """`output.path`."""
    work_directory: str
    version: str

    @classmethod
    def from_options(cls, output: OutputOptions, version: str) -> Self:
        """Datasets that share `output.work` each get their own subdirectory of it."""
        work_directory = f"{output.work}/{compute_digest(output.path)[:16]}" if output.work else f"{output.path}/.work"
        return cls(output.path, work_directory, version)

    @property
    def version_directory(self) -> str:
        return f"{self.dataset_directory}/{self.version}"

    # These are shared by all builds of the dataset.

    @property
    def cache_directory(self) -> str:
        return f"{self.work_directory}/cache"

    @property
    def identities_path(self) -> str:
        return f"{self.work_directory}/identities.json"

    @property
    def verified_etags_path(self) -> str:
        return f"{self.work_directory}/verified_etags.json"

    @property
    def runs_directory(self) -> str:
        return f"{self.work_directory}/runs"

    # These belong to this build, and are deleted after it.

    @property
    def run_directory(self) -> str:
        return f"{self.runs_directory}/{self.version}"

    @property
    def spec_path(self) -> str:
        return f"{self.run_directory}/job.json"

    @property
    def file_list_path(self) -> str:
        return f"{self.run_directory}/files.json"

    @property
    def base_version_path(self) -> str:
        return f"{self.run_directory}/base.json"

    @property
    def benchmark_index_path(self) -> str:
        return f"{self.run_directory}/benchmarks.arrow"

    @property
    def tokenizer_spec_path(self) -> str:
        return f"{self.run_directory}/spec.json"

    @property
    def tokenizer_directory(self) -> str:
        return f"{self.run_directory}/tokenizer"

    @property
    def input_directory(self) -> str:
        """Holds input that did not come from files, such as a DataFrame."""
        return f"{self.run_directory}/input"

    @property
    def spill_directory(self) -> str:
        return f"{self.run_directory}/spill"

    @property
    def transform_directory(self) -> str:
        """Holds the output of tf.Transform's analysis."""
        return f"{self.run_directory}/tft"

    @property
    def transform_temp_directory(self) -> str:
        return f"{self.run_directory}/tft-temp"
