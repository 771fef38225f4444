"""Other tokenizers against those of the headline workloads, as whole processes on the same files."""

from collections.abc import Iterator

from benchmarks.bench import SMOLLM, SMOLLM3, T5, XLMR, Benchmark
from benchmarks.sentencepiece_bpe import ensure_sentencepiece_tokenizer
from benchmarks.table import Comparison, Target, compute_time_ratio


def compare_tokenizers(benchmark: Benchmark) -> Iterator[Comparison]:
    sentencepiece_directory = ensure_sentencepiece_tokenizer(benchmark.corpus_directory)
    for label, workload, tokenizer in [
        ("T5, against BERT", "pairs", T5),
        ("XLM-R, against BERT", "pairs", XLMR),
        ("SmolLM2, against GPT-2", "docs", SMOLLM),
        ("SmolLM3 (Llama 3's split pattern), against GPT-2", "docs", SMOLLM3),
        ("SentencePiece-style BPE, against GPT-2", "docs", sentencepiece_directory),
    ]:
        files = benchmark.generate_headline_files(workload)
        builds = [benchmark.create_build_command(workload, files, name) for name in (tokenizer, None)]
        yield Comparison(label, builds, compute_time_ratio, Target("≤", 1.5))
