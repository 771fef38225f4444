import json

import pytest
from support.builds import build_rows, create_small_vocabulary, load_reference_tokenizer, read_split_in_input_order
from support.tokenization import (
    BERT,
    CASED,
    GPT2,
    ROBERTA,
    convert_tokenizer,
    encode_texts,
    load_tokenbeam_tokenizer,
    run_task,
    strip_padding,
)
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.transforms.config.sections import TokenizerOptions
from tokenbeam.transforms.tokenizer import loading

TEXTS = ["Héllo, unaffable World! 中文", "a [SEP] <mask> b"]


def load_tokenizer(name, **options):
    return loading.load_tokenizer(TokenizerOptions(name=str(name), **options))


@pytest.mark.parametrize("name", [BERT, CASED])
def test_casing_is_inferred_from_bare_vocabulary(tmp_path, name):
    [path] = load_reference_tokenizer(name).backend_tokenizer.model.save(str(tmp_path))
    assert encode_texts(convert_tokenizer(load_tokenizer(path)), TEXTS) == encode_texts(
        load_tokenbeam_tokenizer(name), TEXTS
    )
    assert (
        convert_tokenizer(load_tokenizer(tmp_path)).spec.pair_template
        == load_tokenbeam_tokenizer(name).spec.pair_template
    )


def test_windows_vocabulary_and_options(tmp_path):
    path = tmp_path / "words.txt"
    path.write_bytes(b"\xef\xbb\xbf[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\ngood\r\n")
    assert encode_texts(convert_tokenizer(load_tokenizer(path)), ["Good good"]) == [[5, 5]]
    assert encode_texts(convert_tokenizer(load_tokenizer(path, options={"do_lower_case": False})), ["Good good"]) == [
        [1, 5]
    ]


@pytest.mark.parametrize("name", [BERT, ROBERTA])
def test_special_tokens_are_inferred_from_bare_tokenizer_json(tmp_path, name):
    load_reference_tokenizer(name).backend_tokenizer.save(str(tmp_path / "any.json"))
    bare, complete = convert_tokenizer(load_tokenizer(tmp_path / "any.json")), load_tokenbeam_tokenizer(name)
    assert encode_texts(bare, TEXTS) == encode_texts(complete, TEXTS)
    for field in ("pair_template", "pad_id", "eos_id", "mask_id", "unknown_id"):
        assert getattr(bare.spec, field) == getattr(complete.spec, field)


def test_saved_truncation_padding_and_dropout_are_disabled(tmp_path):
    backend = Tokenizer.from_str(load_reference_tokenizer(GPT2).backend_tokenizer.to_str())
    backend.enable_truncation(4)
    backend.enable_padding(length=64)
    backend.model.dropout = 0.9
    backend.save(str(tmp_path / "tokenizer.json"))
    texts = ["one", "Something considerably longer than four tokens", "\x1e for the other engine, at some length"]
    assert (
        encode_texts(convert_tokenizer(load_tokenizer(tmp_path)), texts)
        == load_reference_tokenizer(GPT2)(texts)["input_ids"]
    )


def test_tokenizer_object_keeps_added_tokens(tmp_path):
    tokenizer = load_tokenizer(create_small_vocabulary())
    tokenizer.add_tokens(["goodapp"])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<e1>"]})
    text = "a GoodApp <e1> is good"
    data = build_rows(tmp_path, [{"text": text, "label": 1}], {"tokenizer": tokenizer, "split": "none"})
    ids = strip_padding(read_split_in_input_order(data)[0])
    assert tokenizer.convert_tokens_to_ids("goodapp") in ids
    assert ids == tokenizer(text, split_special_tokens=True)["input_ids"]
    assert ids == AutoTokenizer.from_pretrained(f"{data.path}/tokenizer")(text)["input_ids"]


def test_ids_above_65535():
    tokenizer = load_tokenizer(create_small_vocabulary())
    tokenizer.add_tokens([f"<{number}>" for number in range(1 << 16)])
    [record] = run_task(convert_tokenizer(tokenizer), [{"text": "<65535>"}], type="encode", max_length=4).records
    assert record["input_ids"] == [2, len(tokenizer) - 1, 3, 0]


def test_custom_code_runs_only_if_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    directory, marker_path = tmp_path / "own", tmp_path / "ran"
    load_tokenizer(create_small_vocabulary()).save_pretrained(directory)
    (directory / "own.py").write_text(
        f"from transformers import BertTokenizer\nopen({str(marker_path)!r}, 'w').close()\n"
        "class Own(BertTokenizer): pass\n"
    )
    config = json.loads((directory / "tokenizer_config.json").read_text())
    config |= {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": [None, "own.Own"]}}
    (directory / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(ConfigError, match=r"set tokenizer\.trust_remote_code"):
        load_tokenizer(directory)
    assert not marker_path.exists()
    assert type(load_tokenizer(directory, trust_remote_code=True)).__name__ == "Own"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("vocab.txt", "just\nwords\n", "is not a BERT vocabulary"),
        ("tokenizer.json", "{", "Use a directory written by save_pretrained"),
        ("config.json", '{"model_type": "bert"}', "has no vocabulary"),
        ("notes.md", "", "Use a directory written by save_pretrained"),
    ],
)
def test_invalid_tokenizer_file_is_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ConfigError, match=message):
        load_tokenizer(tmp_path)


def test_unrelated_config_beside_vocabulary_is_ignored(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\n")
    (tmp_path / "config.json").write_text("// not JSON")
    assert encode_texts(convert_tokenizer(load_tokenizer(tmp_path / "vocab.txt")), ["good"]) == [[5]]


def test_missing_path_is_rejected(tmp_path):
    with pytest.raises(ConfigError, match="does not exist"):
        load_tokenizer(tmp_path / "absent")


def test_tokenizer_without_backend_is_rejected():
    from transformers import ByT5Tokenizer

    with pytest.raises(ConfigError, match="has no `tokenizers` backend"):
        convert_tokenizer(ByT5Tokenizer())
