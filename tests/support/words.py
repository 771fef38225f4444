"""A plain Python definition of normalized words, which works on whole strings and not on a table of characters."""

import re
import unicodedata

from tokenbeam.transforms.curation.words import IDEOGRAPHS, KANA, SOUTHEAST_ASIAN_LETTERS

INVISIBLE = re.compile("[\u034f\u0640\u115f\u1160\u17b4\u17b5\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
UNSPACED = IDEOGRAPHS + KANA + SOUTHEAST_ASIAN_LETTERS
WORD = re.compile(f"[{UNSPACED}]|[^ {UNSPACED}]+")


def split_words_in_python(text):
    if text.isascii():
        return re.findall("[a-z0-9]+", text.lower())
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).upper().casefold())
    visible = [
        character if unicodedata.category(character)[0] in "LMN" and not "\u02b9" <= character <= "\u02ff" else " "
        for character in INVISIBLE.sub("", folded)
        if not unicodedata.combining(character) and unicodedata.category(character) not in ("Cf", "Me")
    ]
    return WORD.findall("".join(visible))
