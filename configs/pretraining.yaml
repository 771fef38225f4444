# A pretraining corpus from three sources: filtered, decontaminated, deduplicated and mixed.
input:
  sources:
    web:
      files: samples/corpus/web/
      weight: 0.7
      filters: [gopher_quality, gopher_repetition, fineweb_quality]
    code: {files: samples/corpus/code/, weight: 0.2, text: content}
    books: {files: samples/corpus/books/, weight: 0.1, row: file}
decontaminate:
  files: {arithmetic: samples/arithmetic.jsonl}
  text: question
dedup: near
mixture:
  tokens: 1.5K  # A real corpus would have 10B or so.
  max_epochs: 2
tokenizer: openai-community/gpt2
task:
  type: causal_lm
  max_length: 128
split: none  # A real corpus would leave this out, and hold back 0.1% each for dev and test.
output:
  path: ../out/pretraining
