"""How much of some texts a pretrained encoder's tokenizer can read."""

import json
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from healsplit_flwr.models.hub.files import TOKENIZER

_WHOLE = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "ETHIOPIC", "LATIN")
"""In these scripts a lone letter is a syllable, or else part of a code such as a gene's."""


class Coverage(NamedTuple):
    """Shares of the texts' letters."""

    unknown: float
    spelled: float
    """Read one by one, though their script builds words from letters: the tokenizer has no word of it."""


def coverage(folder: Path, texts: Sequence[str]) -> Coverage:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    tokenizer.no_truncation()
    model = json.loads(tokenizer.to_str())["model"]
    unknown_id = model["unk_id"] if "unk_id" in model else tokenizer.token_to_id(model.get("unk_token") or "")
    letters = unknown = spelled = 0
    for text, tokens in zip(texts, tokenizer.encode_batch(list(texts)), strict=True):
        letters += sum(map(str.isalpha, text))
        for (start, end), token in dict(zip(tokens.offsets, tokens.ids, strict=True)).items():
            piece = [letter for letter in text[start:end] if letter.isalpha()]
            if token == unknown_id:
                unknown += len(piece)
            elif len(piece) == 1 and not unicodedata.name(piece[0], "").startswith(_WHOLE):
                spelled += 1
    return Coverage(unknown / max(letters, 1), spelled / max(letters, 1))
