import itertools

import pytest
from support import sample_jobs

from tokenbeam.pipeline import build

pytestmark = pytest.mark.slow
ONE_PASS, TWO_PASSES = [], ["--experiments=tokenbeam_fan_out=2"]


@pytest.mark.parametrize(
    ("name", "mode", "passes"),
    [
        *itertools.product(
            ["classification", "packed"], ["multi_threading", "multi_processing"], [ONE_PASS, TWO_PASSES]
        ),
        ("corpus", "multi_processing", ONE_PASS),
    ],
)
def test_shards_are_independent_of_running_mode_and_pass_count(tmp_path, name, mode, passes):
    options = [f"--direct_running_mode={mode}", "--direct_num_workers=2", *passes]
    data = build(sample_jobs.write_job(name, tmp_path), beam_args=options)
    assert sample_jobs.read_job_output(data.path) == sample_jobs.build_expected_output(name)
