import pytest
from support.builds import make_config

from tokenbeam.dataset import ConfigError, TokenbeamError
from tokenbeam.dataset.errors import format_value
from tokenbeam.pipeline.config import load_config

SECRET = "hunter2hunter2hunter2"
HUB_TOKEN = f"hf_{SECRET}{'x' * 13}"


def make_tokenizer_keys(**options):
    return {"tokenizer": {"name": "a/b", "options": options}}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    variables = {"HF_KEY": SECRET, "VENDOR_KEY": SECRET, "HARMLESS": HUB_TOKEN, "HF_TOKEN": f"{SECRET}-opaque"}
    for name, value in (variables | {"EOS": "</s>", "PAD_TOKEN": "pad", "TEXT_KEY": "body"}).items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    "keys",
    [
        make_tokenizer_keys(hf_token=SECRET),
        make_tokenizer_keys(storage_options={"client": [{"awsSecretAccessKey": SECRET}]}),
        make_tokenizer_keys(headers={"X-Custom": SECRET}),
        make_tokenizer_keys(anything="${HF_KEY}"),
        make_tokenizer_keys(anything="${VENDOR_KEY}"),
        make_tokenizer_keys(anything="${HARMLESS}"),
        make_tokenizer_keys(anything=f"{SECRET}-opaque"),
        make_tokenizer_keys(endpoint=f"https://user:{SECRET}@example.com/"),
        make_tokenizer_keys(**{HUB_TOKEN: 1}),
        {"tokenizer": f"https://{SECRET}@example.com/tokenizer.json"},
        {"tokenizer": f"gs://bucket/tokenizer.json?x={SECRET}"},
        {"input": {"tfds": {"name": "glue/mrpc", "data_dir": f"s3://id:a/{SECRET}@bucket"}}},
        {"input.files": {"train": [f"s3://bucket/a.csv?v=1&X-Amz-Signature={SECRET}"]}},
        {"task.max_length": HUB_TOKEN},
    ],
)
def test_credential_is_refused_and_not_printed(tmp_path, keys):
    with pytest.raises(ConfigError, match="a credential") as caught:
        load_config(make_config(tmp_path, "a.csv", keys))
    assert SECRET not in str(caught.value)


def test_special_tokens_and_ordinary_variables_are_accepted(tmp_path):
    options = {"eos_token": "${EOS}", "pad_token": "${PAD_TOKEN}", "extra_special_tokens": {"secret_token": "<secret>"}}
    keys = make_tokenizer_keys(**options) | {"task.text": "${TEXT_KEY}", "task.carry": {"password": "string"}}
    config = load_config(make_config(tmp_path, "a.csv", keys)).config
    assert config.tokenizer.options == options | {"eos_token": "</s>", "pad_token": "pad"}
    assert config.task.text == "body"


@pytest.mark.parametrize(
    "uri", ["gs://bucket/shard-?/lang=en/*.csv", "s3://bucket/v?/key=1/a@b.csv", "hdfs://namenode:8020/a@b/part-?=1"]
)
def test_uri_glob_is_accepted(tmp_path, uri):
    assert load_config(make_config(tmp_path, "a.csv", {"input.files": uri})).config.input.files == uri


def test_duplicate_yaml_key_does_not_print_its_values(tmp_path):
    (tmp_path / "a.yaml").write_text(f"token: {SECRET}\ntoken: {SECRET}2\n")
    with pytest.raises(ConfigError, match="duplicate key") as caught:
        load_config(tmp_path / "a.yaml")
    assert SECRET not in str(caught.value)


def test_messages_are_redacted_and_stay_on_their_lines():
    error = TokenbeamError(f"Cannot read s3://id:{SECRET}@bucket/a\nb:\n  detail")
    assert str(error) == "Cannot read s3://***@bucket/a\\nb:\n  detail"
    assert SECRET not in format_value(f"{'x' * 30} {HUB_TOKEN}")
