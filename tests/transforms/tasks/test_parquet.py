"""Lists and objects as the Hugging Face hub stores them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
from support.builds import build_files, load_reference_tokenizer, read_split, read_split_in_input_order
from support.tokenization import SMOLLM2, strip_padding


def build_table(directory, rows, keys, features=None):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), directory / "rows.parquet")
    return build_files(directory, {"train": str(directory / "rows.parquet")}, keys)


def test_integer_tags_get_class_label_names(tmp_path):
    features = {"ner_tags": {"feature": {"names": ["O", "B-APP", "I-APP"], "_type": "ClassLabel"}, "_type": "Sequence"}}
    task = {"type": "token_classification", "label": "ner_tags", "max_length": 6}
    data = build_table(tmp_path, [{"tokens": ["good", "xy"], "ner_tags": [0, 1]}], {"task": task}, features)
    assert data.manifest.labels == ["O", "B-APP", "I-APP"]
    assert read_split(data)[0]["label_ids"] == [-1, 0, 1, -1, -1, -1]


def test_flat_questions(tmp_path):
    answers = [{"text": ["good"], "answer_start": [2]}, {"text": [], "answer_start": []}]
    rows = [
        {"id": id, "context": "a good app", "question": "a", "answers": answer} for id, answer in enumerate(answers)
    ]
    data = build_table(tmp_path, rows, {"task": {"type": "question_answering", "max_length": 80}})
    actual = [
        (record["qas_id"], record["start_positions"], record["is_impossible"])
        for record in read_split_in_input_order(data)
    ]
    assert actual == [(b"0", 4, 0), (b"1", 0, 1)]
    assert strip_padding(read_split_in_input_order(data)[0], "paragraph_mask") == [1, 0, 0, 1, 1, 1, 0]


def test_messages_with_null_fields(tmp_path):
    messages = [{"role": "user", "content": "Hi", "name": "a"}, {"role": "assistant", "content": "Hello"}]
    task = {"type": "chat", "max_length": 64}
    data = build_table(
        tmp_path, [{"messages": messages}], {"task": task, "tokenizer": load_reference_tokenizer(SMOLLM2)}
    )
    expected = load_reference_tokenizer(SMOLLM2).apply_chat_template(
        messages, tokenizer_kwargs={"split_special_tokens": False}
    )
    assert strip_padding(read_split(data)[0]) == expected["input_ids"]
