"""An optimized script on single-family engines: gigatoken (BPE) for documents, and nanotoken (WordPiece) for pairs.

It uses one process per core, and writes one TFRecord file per input file.
"""

import functools
from collections.abc import Iterator

import nanotoken
import tensorflow as tf

from benchmarks.peers import PeerJob, convert_files_in_parallel, iterate_batches, read_pairs
from benchmarks.peers.records import serialize_example

BATCH_SIZE = 4096
load_wordpiece_engine = functools.cache(nanotoken.Tokenizer)


def truncate_pair(first: list[int], second: list[int], token_budget: int) -> tuple[list[int], list[int]]:
    """Truncates as transformers' `longest_first` does: the longer text keeps the extra token of an odd budget."""
    if len(first) > len(second):
        second = second[: token_budget // 2]
        return first[: token_budget - len(second)], second
    first = first[: token_budget // 2]
    return first, second[: token_budget - len(first)]


def encode_pairs(job: PeerJob, path: str) -> Iterator[bytes]:
    engine = load_wordpiece_engine(str(job.tokenizer_directory / "tokenizer.json"))
    encode_texts = functools.partial(
        engine.encode_batch_list, add_special_tokens=False, parallel=not job.has_file_per_core
    )
    special_tokens = [job.read_tokenizer_setting(f"{name}_token") for name in ("cls", "sep", "pad")]
    (cls_id,), (sep_id,), (pad_id,) = encode_texts(special_tokens)
    token_budget = job.max_length - 3
    for rows in iterate_batches(read_pairs(path), BATCH_SIZE):
        first_ids, second_ids = encode_texts([row[0] for row in rows]), encode_texts([row[1] for row in rows])
        for row, first, second in zip(rows, first_ids, second_ids, strict=True):
            padding_length = token_budget - len(first) - len(second)
            if padding_length < 0:
                first, second = truncate_pair(first, second, token_budget)
                padding_length = 0
            zeros = [0] * padding_length
            yield serialize_example(
                input_ids=[cls_id, *first, sep_id, *second, sep_id] + [pad_id] * padding_length,
                input_mask=[1] * (len(first) + len(second) + 3) + zeros,
                segment_ids=[0] * (len(first) + 2) + [1] * (len(second) + 1) + zeros,
                label_ids=[int(row[2])],
            )


def encode_documents(job: PeerJob, path: str) -> Iterator[bytes]:
    # Importing gigatoken and awkward here keeps their import time out of the pairs workload.
    from benchmarks.peers.gigatoken_documents import encode_document_file

    ids, _ = encode_document_file(job, path)
    for block in ids[: len(ids) - len(ids) % job.max_length].reshape(-1, job.max_length):
        yield serialize_example(input_ids=block.tolist())


def convert_file(job: PeerJob, index: int) -> None:
    encode_file = encode_pairs if job.workload == "pairs" else encode_documents
    with tf.io.TFRecordWriter(str(job.output_directory / f"train-{index:05}.tfrecord")) as writer:
        for record in encode_file(job, job.files[index]):
            writer.write(record)


def run_peer(job: PeerJob) -> None:
    convert_files_in_parallel(job, convert_file)
