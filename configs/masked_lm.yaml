# BERT's pretraining data, from text with one sentence per line and a blank line after each document.
input:
  files: samples/articles.txt
tokenizer: google-bert/bert-base-uncased
task:
  type: masked_lm
  max_length: 64
  whole_word: true
  dupe_factor: 5
split: none
output:
  path: ../out/masked_lm
