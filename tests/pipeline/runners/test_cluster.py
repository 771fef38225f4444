"""What the launcher reports for a job that did not finish."""

import pytest

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.pipeline.runners.cluster import explain_failure
from tokenbeam.pipeline.runners.polling import FinalState

STEP_ERROR = ConfigError("Cannot read a.csv:\n  the server cannot be reached.")


def test_step_error_that_ended_the_job_is_reported_alone():
    message = f"Error received from SDK harness: Traceback\nConfigError: {STEP_ERROR} [while running 'Tokenize']"
    assert explain_failure(FinalState("FAILED", message), STEP_ERROR) is STEP_ERROR


@pytest.mark.parametrize(
    "final_state",
    [FinalState("FAILED", "java.lang.OutOfMemoryError"), FinalState("CANCELLED"), FinalState("UPDATED")],
)
@pytest.mark.parametrize("step_error", [STEP_ERROR, None])
def test_earlier_step_error_does_not_hide_why_the_job_ended(final_state, step_error):
    error = explain_failure(final_state, step_error)
    reason, _, hint = str(error).partition("\n")
    assert reason == f"The job failed. Its state is {final_state.state}. {final_state.error_message}".strip()
    assert hint.endswith(str(step_error)) if step_error else not hint
    assert error.exit_status == 1
