"""The converters of tf-models-official, unmodified: single-threaded, in memory, WordPiece only.

Each function imports its own converter, to exclude the import time of the others.
"""

from pathlib import Path
from typing import Any

from official.nlp.tools import tokenization

from benchmarks.peers import DUPE_FACTOR, LABELS, TAGS, PeerJob, read_pairs


def load_wordpiece(job: PeerJob) -> Any:
    return tokenization.FullTokenizer(
        str(job.tokenizer_directory / "vocab.txt"), job.read_tokenizer_setting("do_lower_case")
    )


def convert_pairs(job: PeerJob, output_path: str) -> None:
    from official.nlp.data import classifier_data_lib

    rows = (row for path in job.files for row in read_pairs(path))
    examples = [classifier_data_lib.InputExample(str(index), *row) for index, row in enumerate(rows)]
    classifier_data_lib.file_based_convert_examples_to_features(
        examples, LABELS, job.max_length, load_wordpiece(job), output_path
    )


def convert_masked_lm(job: PeerJob, output_path: str) -> None:
    from official.nlp.data import create_pretraining_data

    flags = {
        "input_file": ",".join(job.files),
        "output_file": output_path,
        "vocab_file": job.tokenizer_directory / "vocab.txt",
        "do_lower_case": job.read_tokenizer_setting("do_lower_case"),
        "max_seq_length": job.max_length,
        "dupe_factor": DUPE_FACTOR,
    }
    argv = create_pretraining_data.FLAGS([__name__, *(f"--{name}={value}" for name, value in flags.items())])
    create_pretraining_data.main(argv)


def convert_tagging(job: PeerJob, output_path: str) -> None:
    from official.nlp.data import tagging_data_lib

    examples = [example for path in job.files for example in tagging_data_lib._read_one_file(path, TAGS)]
    tagging_data_lib.write_example_to_file(examples, load_wordpiece(job), job.max_length, output_path)


def convert_squad(job: PeerJob, output_path: str) -> None:
    from official.nlp.data import squad_lib

    # This converter takes one file at a time.
    for index, path in enumerate(job.files):
        squad_lib.generate_tf_record_from_json_file(
            path,
            str(job.tokenizer_directory / "vocab.txt"),
            str(Path(output_path).with_stem(f"train-{index:05}")),
            max_seq_length=job.max_length,
            do_lower_case=job.read_tokenizer_setting("do_lower_case"),
        )


def run_peer(job: PeerJob) -> None:
    convert = {
        "pairs": convert_pairs,
        "masked_lm": convert_masked_lm,
        "tagging": convert_tagging,
        "squad": convert_squad,
    }[job.workload]
    convert(job, str(job.output_directory / "train.tfrecord"))
