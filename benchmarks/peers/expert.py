"""An optimized script on tokenizers 1.0: no Beam, one process per core, one TFRecord file per input file."""

import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
import tokenizers

from benchmarks.peers import (
    CPU_COUNT,
    PeerJob,
    convert_files_in_parallel,
    iterate_batches,
    read_documents,
    read_pairs,
    split_into_blocks,
)
from benchmarks.peers.records import serialize_example


@functools.cache
def load_engine(path: str) -> Any:
    return tokenizers.Tokenizer.from_file(path).compile()


def encode_pairs(job: PeerJob, tokenizer: Any, path: str) -> Iterator[bytes]:
    pad_id = tokenizer.token_to_id(job.read_tokenizer_setting("pad_token"))
    padding = tokenizers.Padding(length=job.max_length, pad_id=pad_id)
    truncation = tokenizers.Truncation(max_length=job.max_length)
    for rows in iterate_batches(read_pairs(path)):
        encoded = tokenizer.encode_batch([row[:2] for row in rows], padding=padding, truncation=truncation)
        for row, pair in zip(rows, encoded, strict=True):
            yield serialize_example(
                input_ids=pair.ids, input_mask=pair.attention_mask, segment_ids=pair.type_ids, label_ids=[int(row[2])]
            )


def encode_documents(job: PeerJob, tokenizer: Any, path: str) -> Iterator[bytes]:
    eos_id = tokenizer.token_to_id(job.read_tokenizer_setting("eos_token"))
    for texts in iterate_batches(read_documents(path)):
        ids = []
        for document in tokenizer.encode_batch(texts):
            ids += document.ids
            ids.append(eos_id)
        for block in split_into_blocks(ids, job.max_length):
            yield serialize_example(input_ids=block)


def convert_file(job: PeerJob, index: int) -> None:
    # Threads help only when there are fewer files than cores.
    tokenizers.set_max_threads(max(1, CPU_COUNT // len(job.files)))
    encode_file = encode_pairs if job.workload == "pairs" else encode_documents
    with tf.io.TFRecordWriter(str(job.output_directory / f"train-{index:05}.tfrecord")) as writer:
        for record in encode_file(job, load_engine(str(job.tokenizer_directory / "tokenizer.json")), job.files[index]):
            writer.write(record)


def run_peer(job: PeerJob) -> None:
    convert_files_in_parallel(job, convert_file)
