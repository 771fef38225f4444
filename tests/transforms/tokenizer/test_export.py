"""The tokenizer saved in a version reproduces the records, and its digest depends only on its content."""

import json
import subprocess
import sys

import pytest
from huggingface_hub import try_to_load_from_cache
from support import servers
from support.builds import build_rows, create_small_vocabulary, load_reference_tokenizer, read_split_in_input_order
from support.tokenization import (
    BERT,
    GPT2,
    SMOLLM2,
    T5,
    XLM_R,
    convert_tokenizer,
    encode_texts,
    load_tokenbeam_tokenizer,
    run_task,
    strip_padding,
)
from tokenizers import Tokenizer, normalizers
from transformers import AutoTokenizer, MBartTokenizer

from tokenbeam.dataset import storage
from tokenbeam.dataset.errors import ConfigError
from tokenbeam.pipeline.tokenizer_process import start_loading_tokenizer
from tokenbeam.transforms.config.sections import TokenizerOptions
from tokenbeam.transforms.tasks import parse_task
from tokenbeam.transforms.tokenizer import loading

BART = "facebook/bart-large-cnn"


def load_tokenizer(name, **options):
    return loading.load_tokenizer(TokenizerOptions(name=str(name), options=options))


def save_tokenizer(tokenizer, directory, **options):
    return loading.save_tokenizer(tokenizer, TokenizerOptions(name="given", **options), directory, is_chat=False)


def compute_digest(tokenizer, **options):
    return convert_tokenizer(tokenizer, **options).spec.compute_content_digest()


@pytest.mark.parametrize("split_special_tokens", [True, False])
def test_saved_tokenizer_reproduces_records(tmp_path, split_special_tokens):
    original = load_tokenizer(create_small_vocabulary(), split_special_tokens=not split_special_tokens)
    original.padding_side = original.truncation_side = "left"
    state_before = repr(original), repr(original.init_kwargs), original.split_special_tokens
    texts = ["good [SEP] app", "the app is very good and not slow , not bad , fine"]
    keys = {"tokenizer": {"name": original, "split_special_tokens": split_special_tokens}, "split": "none"}
    data = build_rows(
        tmp_path, [{"text": text} for text in texts], keys | {"task": {"type": "encode", "max_length": 10}}
    )
    saved = AutoTokenizer.from_pretrained(f"{data.path}/tokenizer")
    expected = saved(texts, max_length=10, truncation=True, padding="max_length")["input_ids"]
    assert [record["input_ids"] for record in read_split_in_input_order(data)] == expected
    assert (repr(original), repr(original.init_kwargs), original.split_special_tokens) == state_before


def test_saved_tokenizer_keeps_modified_backend(tmp_path):
    original = load_tokenizer(create_small_vocabulary())
    original.backend_tokenizer.normalizer = normalizers.Replace("bad", "good")
    with start_loading_tokenizer(TokenizerOptions(name="given"), original) as get_directory:
        saved = AutoTokenizer.from_pretrained(get_directory() / "tokenizer")
    assert dict(saved("bad app", "Slow")) == dict(original("bad app", "Slow"))


def test_saved_tokenizer_pads_with_eos_and_has_no_dropout(tmp_path):
    original = load_tokenizer(GPT2)
    original.backend_tokenizer.model.dropout = 0.9
    original.backend_tokenizer.enable_truncation(2)
    save_tokenizer(original, tmp_path)
    text = "Considerably longer sentence"
    [record] = run_task(load_tokenbeam_tokenizer(GPT2), [{"text": text}], type="encode", max_length=8).records
    saved = AutoTokenizer.from_pretrained(tmp_path)
    assert saved(text, max_length=8, padding="max_length")["input_ids"] == record["input_ids"]
    assert Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(text).ids == strip_padding(record)
    assert original.pad_token is None


@pytest.mark.parametrize("split_special_tokens", [True, False])
def test_saved_chat_tokenizer_reproduces_records(split_special_tokens):
    conversations = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": "Yes."}]
        for question in ("Is it high tide?", "Is <|im_end|> a token?")
    ]
    task = {"type": "chat", "max_length": 128, "packing": "none"}
    options = TokenizerOptions(name="given", split_special_tokens=split_special_tokens)
    with start_loading_tokenizer(options, load_reference_tokenizer(SMOLLM2), parse_task(task)) as get_directory:
        saved = AutoTokenizer.from_pretrained(get_directory() / "tokenizer")
    tokenizer = load_tokenbeam_tokenizer(SMOLLM2, split_special_tokens=split_special_tokens)
    records = run_task(tokenizer, [{"messages": messages} for messages in conversations], **task).records
    expected = saved.apply_chat_template(conversations)["input_ids"]
    assert strip_padding(records[0]) == expected[0]
    # transformers encodes a sanitized token separately from the adjacent text, so the subwords can differ there.
    assert saved.decode(strip_padding(records[1])) == saved.decode(expected[1])
    assert strip_padding(records[1]).count(saved.eos_token_id) == expected[1].count(saved.eos_token_id)


def test_chat_template_does_not_affect_other_tasks():
    task = parse_task({"type": "causal_lm", "max_length": 16})
    with start_loading_tokenizer(TokenizerOptions(name=SMOLLM2), None, task) as get_directory:
        saved = AutoTokenizer.from_pretrained(get_directory() / "tokenizer")
    assert saved(["a <|im_end|>"])["input_ids"] == encode_texts(load_tokenbeam_tokenizer(SMOLLM2), ["a <|im_end|>"])


def test_unknown_arguments_are_not_saved(tmp_path):
    original = load_tokenizer(create_small_vocabulary())
    original.save_pretrained(tmp_path / "source")
    arguments = {"api_key": "s3cr3t", "storage_options": {"password": "s3cr3t"}, "do_lower_case": False}
    spec = save_tokenizer(AutoTokenizer.from_pretrained(tmp_path / "source", **arguments), tmp_path / "saved")
    assert "s3cr3t" not in spec.model_dump_json() + "".join(path.read_text() for path in tmp_path.glob("saved/*"))
    assert AutoTokenizer.from_pretrained(tmp_path / "saved").do_lower_case is False


@pytest.mark.parametrize(("name", "value"), [("hf_token", "s3cr3t"), ("my_token", "hf_" + "s3cr3t" * 6)])
def test_credential_in_vocabulary_is_rejected(tmp_path, name, value):
    load_tokenizer(create_small_vocabulary()).save_pretrained(tmp_path / "source")
    with pytest.raises(ConfigError, match=f"without {name}") as raised:
        save_tokenizer(AutoTokenizer.from_pretrained(tmp_path / "source", **{name: value}), tmp_path / "saved")
    assert "s3cr3t" not in str(raised.value)
    assert not (tmp_path / "saved").exists()


def test_commit_is_recorded_only_for_hub_tokenizer(tmp_path):
    spec = save_tokenizer(load_tokenizer(BERT), tmp_path)
    assert f"/snapshots/{spec.commit}/" in try_to_load_from_cache(BERT, "tokenizer_config.json")
    assert load_tokenbeam_tokenizer(BERT).spec.commit == spec.commit
    assert convert_tokenizer(load_tokenizer(tmp_path)).spec.commit is None


@pytest.mark.parametrize(
    "name", [BERT, *(pytest.param(name, marks=pytest.mark.slow) for name in (GPT2, T5, SMOLLM2, XLM_R, BART))]
)
def test_digest_is_independent_of_source(tmp_path, name):
    original = load_tokenizer(name)
    expected = save_tokenizer(original, tmp_path / "version").compute_content_digest()
    assert compute_digest(load_reference_tokenizer(name)) == expected
    assert compute_digest(load_tokenizer(tmp_path / "version")) == expected
    if name != BART:  # Without its model config, BART's tokenizer has no decoder start id.
        original.save_pretrained(tmp_path / "copy")
        assert compute_digest(load_tokenizer(tmp_path / "copy")) == expected


@pytest.mark.slow
def test_digest_is_equal_in_another_process():
    script = f"""
from tokenbeam.pipeline.tokenizer_process import start_loading_tokenizer
from tokenbeam.transforms.config.sections import TokenizerOptions
from tokenbeam.transforms.tokenizer.spec import TokenizerSpec
with start_loading_tokenizer(TokenizerOptions(name={T5!r})) as get_directory:
    print(TokenizerSpec.model_validate_json((get_directory() / "spec.json").read_bytes()).compute_content_digest())
"""
    output = subprocess.check_output([sys.executable, "-P", "-c", script], text=True)
    assert output.strip() == load_tokenbeam_tokenizer(T5).spec.compute_content_digest()


def test_digest_changes_with_each_setting_that_affects_ids():
    variants = [{}, {"do_lower_case": False}, {"truncation_side": "left"}, {"eos_token": "[MASK]"}]
    variants += [{"chat_template": "{{ messages }}"}, {"decoder_start_token_id": 2}]
    digests = []
    for options in variants:
        tokenizer = load_tokenizer(create_small_vocabulary(), **options)
        digests.append(compute_digest(tokenizer))
    tokenizer = load_tokenizer(create_small_vocabulary())
    digests.append(compute_digest(tokenizer, split_special_tokens=False))
    tokenizer.add_tokens(["goodapp"])
    digests.append(compute_digest(tokenizer))
    assert len(set(digests)) == len(digests)


@pytest.mark.slow
def test_named_templates_and_model_config_load_from_bucket(tmp_path):
    original = load_tokenizer(create_small_vocabulary())
    original.chat_template = {"default": "{{ messages }}", "tool_use": "{{ tools }}"}
    original.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bart", "decoder_start_token_id": 3}))
    with servers.serve_s3() as bucket:
        storage.copy_directory(str(tmp_path), f"{bucket.uri}/model")
        for name in ("model", "model/", "model/tokenizer.json"):
            spec = convert_tokenizer(load_tokenizer(f"{bucket.uri}/{name}")).spec
            assert (spec.chat_templates, spec.decoder_start_id) == (original.chat_template, 3)


def test_saved_tokenizer_keeps_languages_set_as_attributes(tmp_path):
    original = MBartTokenizer()
    original.src_lang, original.tgt_lang = "fr_XX", "de_DE"
    save_tokenizer(original, tmp_path)
    saved = AutoTokenizer.from_pretrained(tmp_path)
    assert dict(saved("a", text_target="b")) == dict(original("a", text_target="b"))


def test_saved_tokenizer_keeps_add_bos_token(tmp_path):
    save_tokenizer(load_tokenizer(GPT2, add_bos_token=True), tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path)("a")["input_ids"] == [50256, 64]
