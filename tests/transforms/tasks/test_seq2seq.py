import json
import string

import pytest
import transformers
from support.builds import create_small_vocabulary, load_reference_tokenizer
from support.tokenization import GPT2, ROBERTA, T5, convert_tokenizer, load_tokenbeam_tokenizer, run_task, strip_padding

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.transforms.config.sections import TokenizerOptions
from tokenbeam.transforms.tokenizer import loading

BART = "facebook/bart-large-cnn"
ROW = {"text": "high tide", "target": "flut"}
TEXTS = ["Short.", "A text that is a good deal longer than the lengths here allow for, by far."]
TASK = {"type": "seq2seq", "prefix": "summarize: ", "max_length": 12, "max_target_length": 6}


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("target", TEXTS)
def test_records_match_transformers(text, target):
    [record] = run_task(load_tokenbeam_tokenizer(T5), [{"text": text, "target": target}], **TASK).records
    inputs = load_reference_tokenizer(T5)("summarize: " + text, max_length=12, truncation=True, padding="max_length")
    targets = load_reference_tokenizer(T5)(text_target=target, max_length=6, truncation=True, padding="max_length")
    assert record == {
        "encoder_input_tokens": inputs["input_ids"],
        "encoder_input_mask": inputs["attention_mask"],
        "decoder_target_tokens": targets["input_ids"],
        "decoder_input_tokens": [0, *targets["input_ids"][:-1]],
        "decoder_loss_weights": targets["attention_mask"],
        "is_real_example": 1,
        "example_id": 0,
    }


def test_target_ends_with_eos_if_template_adds_none():
    rows = [{"text": "a", "target": text} for text in TEXTS]
    records = run_task(load_tokenbeam_tokenizer(GPT2), rows, **TASK).records
    targets = [strip_padding(record, "decoder_target_tokens", "decoder_loss_weights") for record in records]
    reference = load_reference_tokenizer(GPT2)
    assert targets == [[*ids[:5], reference.eos_token_id] for ids in reference(TEXTS)["input_ids"]]


def test_only_held_out_file_may_lack_targets():
    [record] = run_task(load_tokenbeam_tokenizer(T5), [{"text": "a"}], split="test", **TASK).records
    assert record["decoder_loss_weights"] == [0] * 6
    assert run_task(load_tokenbeam_tokenizer(T5), [{"text": "a", "target": " "}], **TASK).dropped_rows == {
        0: ("rejected", "its 'target' is blank.")
    }


def load_tokenizer(path, **options):
    return convert_tokenizer(loading.load_tokenizer(TokenizerOptions(name=str(path), options=options)))


def get_decoder_start_id(tokenizer, **task):
    [record] = run_task(tokenizer, [ROW], **TASK, **task).records
    return record["decoder_input_tokens"][0]


def make_translation_tokenizer(class_name, **options):
    """Return a tokenizer of the transformers class `class_name` whose pieces are single letters."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase]
    if class_name == "NllbTokenizer":
        return transformers.NllbTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, **options)
    return getattr(transformers, class_name)(vocab=[(piece, -1.0) for piece in pieces], **options)


MBART_LANGUAGES = {"src_lang": "en_XX", "tgt_lang": "de_DE"}
NLLB_LANGUAGES = {"src_lang": "eng_Latn", "tgt_lang": "deu_Latn"}


@pytest.mark.slow
@pytest.mark.parametrize("has_model_config", [False, True])
@pytest.mark.parametrize(
    ("class_name", "options", "model_type"),
    [
        ("MBartTokenizer", MBART_LANGUAGES, "mbart"),
        ("MBart50Tokenizer", MBART_LANGUAGES, "mbart"),
        ("NllbTokenizer", NLLB_LANGUAGES, "m2m_100"),
        ("NllbTokenizer", NLLB_LANGUAGES | {"legacy_behaviour": True}, "m2m_100"),
    ],
)
def test_translation_matches_text_target_and_model_shift(tmp_path, class_name, options, model_type, has_model_config):
    from transformers.models.m2m_100.modeling_m2m_100 import shift_tokens_right as shift_m2m
    from transformers.models.mbart.modeling_mbart import shift_tokens_right as shift_mbart

    original = make_translation_tokenizer(class_name, **options)
    original.save_pretrained(tmp_path)
    config = transformers.AutoConfig.for_model(model_type, decoder_start_token_id=2)
    if has_model_config:
        config.save_pretrained(tmp_path)
    texts, targets = ["tide", "the tide is very high today"], ["flut", "die flut ist heute sehr hoch"]
    rows = [{"text": text, "target": target} for text, target in zip(texts, targets, strict=True)]
    records = run_task(load_tokenizer(tmp_path), rows, type="seq2seq", max_length=12).records

    expected = original(texts, text_target=targets, max_length=12, truncation=True, padding="max_length")
    labels = expected.convert_to_tensors("pt")["labels"]
    shifted = shift_mbart(labels, 1) if model_type == "mbart" else shift_m2m(labels, 1, config.decoder_start_token_id)
    assert [record["encoder_input_tokens"] for record in records] == expected["input_ids"].tolist()
    assert [record["decoder_target_tokens"] for record in records] == labels.tolist()
    assert [record["decoder_input_tokens"] for record in records] == shifted.tolist()


@pytest.mark.slow
def test_bart_matches_model_shift():
    import torch
    from transformers.models.bart.modeling_bart import shift_tokens_right

    config = transformers.AutoConfig.from_pretrained(BART)
    labels = load_reference_tokenizer(BART)(text_target=TEXTS, max_length=6, truncation=True, padding="max_length")[
        "input_ids"
    ]
    expected = shift_tokens_right(torch.tensor(labels), config.pad_token_id, config.decoder_start_token_id).tolist()
    for tokenizer in (load_tokenizer(BART), load_tokenbeam_tokenizer(BART)):
        records = run_task(tokenizer, [{"text": "a", "target": text} for text in TEXTS], **TASK).records
        assert [record["decoder_input_tokens"] for record in records] == expected


def test_target_has_target_language_code():
    original = make_translation_tokenizer("MBartTokenizer", **MBART_LANGUAGES)
    backend_before = original.backend_tokenizer.to_str()
    [record] = run_task(convert_tokenizer(original), [ROW], **TASK).records
    assert original.backend_tokenizer.to_str() == backend_before
    assert original.convert_ids_to_tokens(record["encoder_input_tokens"])[-2:] == ["</s>", "en_XX"]
    assert original.convert_ids_to_tokens(record["decoder_target_tokens"]) == [*"▁flu", "</s>", "de_DE"]
    assert original.convert_ids_to_tokens(record["decoder_input_tokens"]) == ["de_DE", *"▁flu", "</s>"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "tgt_lang: this tokenizer adds a language code"),
        ({"tgt_lang": "de"}, "tgt_lang: 'de' is not a language code"),
        ({"src_lang": "en", "tgt_lang": "de_DE"}, "src_lang: 'en' is not a language code"),
    ],
)
def test_missing_or_invalid_language_is_rejected(options, message):
    with pytest.raises(ConfigError, match=message):
        run_task(convert_tokenizer(make_translation_tokenizer("MBartTokenizer", **options)), [ROW], **TASK)


@pytest.mark.parametrize(
    ("model_config", "generation_config", "expected_id"),
    [
        ({"model_type": "bart", "decoder_start_token_id": 7}, {"decoder_start_token_id": 8}, 7),
        ({"model_type": "bart"}, {}, 2),
        ({"model_type": "encoder-decoder"}, {"decoder_start_token_id": 8}, 8),
        ({"model_type": "t5gemma", "decoder": {"bos_token_id": 9}}, {}, 9),
        ({"model_type": "bert"}, {}, 0),
    ],
)
def test_decoder_start_is_read_from_model_config(tmp_path, model_config, generation_config, expected_id):
    original = loading.load_tokenizer(TokenizerOptions(name=create_small_vocabulary()))
    original.save_pretrained(tmp_path)
    tokenizer_object = transformers.AutoTokenizer.from_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(model_config))
    (tmp_path / "generation_config.json").write_text(json.dumps(generation_config))
    assert get_decoder_start_id(convert_tokenizer(tokenizer_object)) == expected_id


def test_unknown_decoder_start_requires_key(tmp_path):
    load_reference_tokenizer(ROBERTA).save_pretrained(tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    with pytest.raises(ConfigError, match=r"task\.decoder_start_token: the decoder's start token is unknown"):
        get_decoder_start_id(tokenizer)
    assert get_decoder_start_id(tokenizer, decoder_start_token="</s>") == 2
    assert get_decoder_start_id(tokenizer, decoder_start_token=0) == 0
    for invalid_token in ("<start>", -1, 1 << 20):
        with pytest.raises(ConfigError, match="is not in the tokenizer's vocabulary"):
            get_decoder_start_id(tokenizer, decoder_start_token=invalid_token)


def test_special_tokens_in_text_and_target_are_not_duplicated():
    rows = [ROW, {name: f"<s>{text}</s>" for name, text in ROW.items()}]
    expected, actual = run_task(
        load_tokenbeam_tokenizer(ROBERTA, split_special_tokens=False), rows, type="seq2seq", max_length=8
    ).records
    assert actual == expected | {"example_id": 1}
    reference = load_reference_tokenizer(ROBERTA)(ROW["text"], text_target=ROW["target"])
    assert strip_padding(actual, "encoder_input_tokens", "encoder_input_mask") == reference["input_ids"]
    assert strip_padding(actual, "decoder_target_tokens", "decoder_loss_weights") == reference["labels"]
