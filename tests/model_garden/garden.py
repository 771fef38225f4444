"""Runs in tf-models-official's own environment: `python garden.py JOBS.json RESULTS.pickle`.

Each job names a function here and gives its arguments. One process does all, since the imports are slow.
"""

import json
import os
import pickle
import sys
import tempfile
import types

import tensorflow as tf
from official.nlp.data import (
    classifier_data_lib,
    pretrain_dataloader,
    question_answering_dataloader,
    sentence_prediction_dataloader,
    squad_lib,
    tagging_data_lib,
    tagging_dataloader,
)
from official.nlp.tools import tokenization

# TensorFlow Datasets' names for the columns of GLUE's files, and its order of their labels.
TFDS_NAMES = {"#1 String": "sentence1", "#2 String": "sentence2"}
TFDS_NAMES |= dict.fromkeys(["Quality", "is_duplicate", "score", "gold_label"], "label")
TFDS_LABELS = {"entailment": 0, "not_entailment": 1, "neutral": 1, "contradiction": 2}
OUTPUT = os.path.join(tempfile.mkdtemp(dir=os.path.dirname(sys.argv[2])), "records")


def read_records():
    examples = (
        tf.train.Example.FromString(record.numpy()).features.feature for record in tf.data.TFRecordDataset(OUTPUT)
    )
    return [
        {name: list(getattr(feature, feature.WhichOneof("kind")).value) for name, feature in record.items()}
        for record in examples
    ]


def convert_classification(processor, examples, vocab, length):
    labels, tokenizer = processor.get_labels(), tokenization.FullTokenizer(vocab)
    convert = classifier_data_lib.file_based_convert_examples_to_features
    convert(examples, labels, length, tokenizer, OUTPUT, processor.label_type, processor.featurize_example)
    return read_records()


def glue(processor, path, split, vocab, length):
    """Convert the GLUE file at `path`. `tfds.load`, which the processors call, is replaced to return its rows."""
    lines = classifier_data_lib.DataProcessor._read_tsv(path)
    names = ["source", "label", "mark", "sentence"] if processor == "Cola" else lines.pop(0)
    names = [TFDS_NAMES.get(name.lstrip("\ufeff"), name) for name in names]
    rows = [dict(zip(names, line, strict=True), idx=number) for number, line in enumerate(lines)]
    for row in rows:
        row |= {"premise": row.get("sentence1"), "hypothesis": row.get("sentence2")}
        row["label"] = TFDS_LABELS.get(row.get("label"), row.get("label"))
    loaded = types.SimpleNamespace(as_numpy_iterator=lambda: rows)
    classifier_data_lib.tfds = types.SimpleNamespace(load=lambda *_, **__: loaded)
    processor = getattr(classifier_data_lib, f"{processor}Processor")()
    return convert_classification(processor, processor._create_examples_tfds(split), vocab, length)


def pawsx(directory, split, vocab, length):
    classifier_data_lib.PawsxProcessor.supported_languages = ["zh"]
    processor = classifier_data_lib.PawsxProcessor("zh")
    examples = processor.get_dev_examples(directory) if split == "dev" else processor.get_test_examples(directory)["zh"]
    return convert_classification(processor, examples, vocab, length)


def imdb(directory, vocab, length):
    processor = classifier_data_lib.ImdbProcessor()
    return convert_classification(processor, processor.get_train_examples(directory), vocab, length)


def tagging(path, labels, vocab, length):
    examples = tagging_data_lib._read_one_file(path, labels)
    tagging_data_lib.write_example_to_file(examples, tokenization.FullTokenizer(vocab), length, OUTPUT)
    return read_records()


def squad(path, vocab, version_2):
    meta = squad_lib.generate_tf_record_from_json_file(path, vocab, OUTPUT, version_2_with_negative=version_2)
    return meta, read_records()


def load(version, split, is_training):
    """One batch from the loader for a version's task, set up from its `input_meta_data` alone."""
    with open(f"{version}/input_meta_data") as file:
        meta = json.load(file)
    keys = {"input_path": f"{version}/{split}/*.tfrecord", "seq_length": meta["max_seq_length"]}
    keys |= {"is_training": is_training, "global_batch_size": meta[f"{split}_data_size"]}
    if "max_predictions_per_seq" in meta:
        config = pretrain_dataloader.BertPretrainDataConfig(
            **keys, max_predictions_per_seq=meta["max_predictions_per_seq"]
        )
        loader = pretrain_dataloader.BertPretrainDataLoader(config)
    elif meta["task_type"] == "tagging":
        loader = tagging_dataloader.TaggingDataLoader(
            tagging_dataloader.TaggingDataConfig(**keys, include_sentence_id=True)
        )
    elif meta["task_type"] == "bert_squad":
        config = question_answering_dataloader.QADataConfig(**keys)
        loader = question_answering_dataloader.QuestionAnsweringDataLoader(config)
    else:
        keys |= {"label_type": meta.get("label_type", "int"), "include_example_id": True}
        config = sentence_prediction_dataloader.SentencePredictionDataConfig(**keys)
        loader = sentence_prediction_dataloader.SentencePredictionDataLoader(config)
    batch = next(iter(loader.load()))
    features, targets = batch if isinstance(batch, tuple) else (batch, {})
    features |= targets if isinstance(targets, dict) else {"label_ids": targets}
    return {name: values.numpy().tolist() for name, values in features.items()}


if __name__ == "__main__":
    with open(sys.argv[1]) as jobs, open(sys.argv[2], "wb") as results:
        pickle.dump(
            {name: globals()[function](*arguments) for name, (function, *arguments) in json.load(jobs).items()}, results
        )
