"""A conventional Beam pipeline: one element, tokenizer call and Example per row, with one process per core."""

import json
from collections.abc import Iterator

import apache_beam as beam

from benchmarks.peers import CPU_COUNT, PeerJob, split_into_blocks


class TokenizeFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, job: PeerJob) -> None:
        self.job = job
        self.max_length = job.max_length
        self.pending_ids: list[int] = []

    def setup(self) -> None:
        # Imported here so that only the workers incur the import time.
        from transformers import AutoTokenizer

        from benchmarks.peers.records import serialize_example

        self.serialize_example = serialize_example
        self.tokenizer = AutoTokenizer.from_pretrained(self.job.tokenizer_directory)


class TokenizePairsFn(TokenizeFn):
    def process(self, line: str) -> Iterator[bytes]:
        a, b, label = line.split("\t")
        pair = self.tokenizer(
            a, b, truncation=True, padding="max_length", max_length=self.max_length, return_token_type_ids=True
        )
        yield self.serialize_example(
            input_ids=pair["input_ids"],
            input_mask=pair["attention_mask"],
            segment_ids=pair["token_type_ids"],
            label_ids=[int(label)],
        )


class TokenizeDocumentsFn(TokenizeFn):
    def process(self, line: str) -> Iterator[bytes]:
        self.pending_ids += self.tokenizer.encode(json.loads(line)["text"], verbose=False)
        self.pending_ids.append(self.tokenizer.eos_token_id)
        for block in split_into_blocks(self.pending_ids, self.max_length):
            yield self.serialize_example(input_ids=block)
        del self.pending_ids[: len(self.pending_ids) // self.max_length * self.max_length]


def run_peer(job: PeerJob) -> None:
    tokenize_fn_class, header_line_count = (TokenizePairsFn, 1) if job.workload == "pairs" else (TokenizeDocumentsFn, 0)
    options = ["--runner=FnApiRunner", "--direct_running_mode=multi_processing", f"--direct_num_workers={CPU_COUNT}"]
    with beam.Pipeline(argv=options) as pipeline:
        _ = (
            pipeline
            | beam.Create(job.files)
            | beam.io.ReadAllFromText(skip_header_lines=header_line_count)
            | beam.ParDo(tokenize_fn_class(job))
            | beam.io.WriteToTFRecord(str(job.output_directory / "train"), file_name_suffix=".tfrecord")
        )
