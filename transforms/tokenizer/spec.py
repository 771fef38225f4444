"""A serializable description of a tokenizer, so that workers need neither transformers nor the hub."""

from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel

from ..hashing import compute_digest


class TemplateSlot(NamedTuple):
    """One element of a template such as `[CLS] A [SEP] B [SEP]`."""

    sequence_index: int | None
    """The sequence index: 0 for the first text, 1 for the second, None for a special token."""
    token_id: int
    segment_id: int


class TokenizerSpec(BaseModel):
    backend: str
    """The JSON of the `tokenizers` backend as transformers set it up, without padding, truncation or dropout."""
    single_template: list[TemplateSlot]
    pair_template: list[TemplateSlot]
    target_template: list[TemplateSlot] | None
    """The template of `text_target=`. None if it needs a target language and `tgt_lang` is not set."""
    split_special_tokens: bool
    truncates_left: bool
    vocab_size: int
    pad_id: int
    eos_id: int | None
    """The id that ends a document: EOS, or the separator token if there is no EOS."""
    decoder_start_id: int | None
    """The first id of a seq2seq decoder's input. None if it cannot be determined."""
    unknown_id: int | None
    mask_id: int | None
    special_tokens: dict[str, int]
    """The id of each special token, keyed by its string."""
    word_prefix: str
    """The prefix that gives a single word the ids that it has inside a text: a space for byte-level BPE."""
    chat_templates: dict[str, str]
    named_tokens: dict[str, str]
    """The chat template's token variables, such as `bos_token`."""
    libraries: dict[str, str]
    name: str = ""
    """The config's `tokenizer.name`, for error messages."""
    commit: str | None = None
    """The commit on the Hugging Face hub that the tokenizer was loaded from."""

    def compute_content_digest(self) -> str:
        """Return a digest of the fields that decide token ids, independent of where the tokenizer was loaded from."""
        content = self.model_dump(mode="json", exclude={"libraries", "name", "commit"})
        content["backend"] = select_encoding_components(self.backend)
        templates = "".join(self.chat_templates.values())
        content["named_tokens"] = {name: text for name, text in self.named_tokens.items() if name in templates}
        if self.decoder_start_id == self.pad_id:  # A default, which depends on the presence of a model config.
            content["decoder_start_id"] = None
        return compute_digest(content)


def select_encoding_components(backend: str) -> dict[str, Any]:
    """Return the components of the JSON `backend` that map a text to ids, before special tokens are added."""
    components = orjson.loads(backend)
    return {name: components[name] for name in ("added_tokens", "normalizer", "pre_tokenizer", "model")}
