import os
import subprocess
import sys

import pytest
from support.builds import CHECKOUT


def start_training(data, checkpoint_path, step_count, device_count):
    command = [sys.executable, CHECKOUT / "examples/jax_resume.py", data.path, checkpoint_path, str(step_count)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(device_count)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def run_training(*arguments, **options):
    """Returns the loss by step."""
    with start_training(*arguments, **options) as process:
        losses = {int(line.split()[1]): float(line.split()[3]) for line in process.stdout}
    assert process.returncode == 0
    return losses


@pytest.mark.slow
def test_killed_jax_loop_resumes_on_other_devices(write_numbered_dataset, tmp_path):
    data = write_numbered_dataset([60, 45])
    with start_training(data, tmp_path / "killed.npz", 10**9, device_count=4) as process:
        try:
            next(line for line in process.stdout if line.startswith("step 12 "))
        finally:
            process.kill()
        stop_step = 12 + len(process.stdout.readlines()) + 20
    resumed = run_training(data, tmp_path / "killed.npz", stop_step, device_count=2)
    uninterrupted = run_training(data, tmp_path / "uninterrupted.npz", stop_step, device_count=4)
    assert min(resumed) > 10 and len(set(resumed.values())) > 19
    assert resumed == pytest.approx(
        {step: uninterrupted[step] for step in range(min(resumed), stop_step + 1)}, abs=1e-5
    )
