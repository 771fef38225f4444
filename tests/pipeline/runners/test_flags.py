import pytest

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.pipeline import build
from tokenbeam.pipeline.runners.flags import check_flags


def test_accepts_beam_aliases_and_rejects_misspelled_flag():
    flags = ["--no_auth", "--no_use_public_ips", "--worker_machine_type", "n2-standard-8", "--label=a=b"]
    check_flags(flags)
    with pytest.raises(ConfigError, match=r"--detatch is not a tokenbeam or Beam option.* '--detach'"):
        check_flags([*flags, "--detatch"])


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["--s3_secret_access_key=dummy"], "Set AWS_SECRET_ACCESS_KEY"),
        (["--runner=FlinkRunner", "--s3_endpoint_url", "dummy"], "Set AWS_ENDPOINT_URL"),
        (["--s3_api_version=dummy"], "Remove it"),
    ],
)
def test_s3_options_are_rejected_before_the_config_is_read(tmp_path, arguments, fix):
    with pytest.raises(ConfigError, match=f"Beam's S3 client, .* {fix}") as caught:
        build(tmp_path / "absent.yaml", arguments)
    assert "dummy" not in str(caught.value)
