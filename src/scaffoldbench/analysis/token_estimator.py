"""Estimates token counts with a linear model of text features, fitted to the provider's counts."""

import json
import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Self

from scaffoldbench.record.messages import Block, ProviderBlock, ToolCall, ToolSpec

if TYPE_CHECKING:
    import numpy as np

    Array = np.ndarray[tuple[int, ...], np.dtype[np.float64]]

Part = Block | ToolSpec

_LETTER, _DIGIT, _PUNCTUATION, _NEWLINE, _OTHER = range(5)
_PADDING = b" " * 8
_as_json = json.JSONEncoder(ensure_ascii=False).encode


class TextFeatures(NamedTuple):
    """The features that predict a text's token count. Hashes, code, prose and Chinese differ in them."""

    characters: float
    letters: float
    words: float
    symbols: float
    """Groups of digits, runs of punctuation, and line ends."""
    extra_bytes: float
    """UTF-8 bytes beyond one per character."""
    blocks: float


_PRIOR = TextFeatures(characters=0.25, letters=0, words=0, symbols=0, extra_bytes=0.25, blocks=4)
"""Tokens per unit of each feature, before fitting."""
_PRIOR_STRENGTH = TextFeatures(characters=10, letters=10, words=3, symbols=3, extra_bytes=3, blocks=0.3)


def text_features(parts: Sequence[Part]) -> "Array":
    """A row of `TextFeatures` for each part. All are scanned in one pass, which is many times faster."""
    import numpy as np

    if not parts:
        return np.zeros((0, len(_PRIOR)))
    texts = list(map(_text, parts))
    encoded = [(text or "").encode(errors="replace") for text in texts]
    # Each text is padded to whole 64-bit words, in which the bytes of a class are counted eight at a time.
    padded = [data + _PADDING[len(data) % 8 :] for data in encoded]
    starts = np.cumsum([0, *map(len, padded)])[:-1] // 8
    classes = b"".join(padded).translate(_byte_classes())
    classes = classes.replace(bytes([_DIGIT] * 3), bytes([_DIGIT, _OTHER, _OTHER]))  # a token takes three
    kinds = np.frombuffer(classes, np.uint8)
    begins = np.concatenate([[True], kinds[1:] != kinds[:-1]])

    def counted(flags: "np.ndarray") -> "np.ndarray":
        return np.add.reduceat(np.bitwise_count(flags.view(np.uint64)).astype(np.int32), starts)

    is_letter = kinds == _LETTER
    symbols = counted(begins & ((kinds == _DIGIT) | (kinds == _PUNCTUATION)) | (kinds == _NEWLINE))
    characters = np.array([len(text or "") for text in texts])
    extra_bytes = np.array(list(map(len, encoded))) - characters
    columns = characters, counted(is_letter), counted(is_letter & begins), symbols, extra_bytes
    return np.column_stack([*columns, [text is not None for text in texts]]).astype(float)


def _text(part: Part) -> str | None:
    if isinstance(part, ToolCall):
        # One without an id is in the reply's text, and is not sent twice.
        return None if part.id is None else part.name + _as_json(part.arguments)
    if isinstance(part, ToolSpec):
        return part.name + part.description + json.dumps(part.parameters)
    if isinstance(part, ProviderBlock):
        return str(part.wire.get("content") or part.wire)
    return part.text


@cache
def _byte_classes() -> bytes:
    members = string.ascii_letters, string.digits, string.punctuation, "\n"
    classes = {ord(character): kind for kind, text in enumerate(members) for character in text}
    return bytes(classes.get(byte, _OTHER) for byte in range(256))


@dataclass(frozen=True)
class TokenEstimator:
    """A linear model from text features to tokens."""

    rates: TextFeatures = _PRIOR

    @classmethod
    def fitted(cls, features: "Array", samples: Sequence[tuple[Sequence[int], float]]) -> Self:
        """Non-negative least squares, weakly regularised towards the prior in case there are few samples.

        Each sample is some rows of `features`, and the measured token count of those parts together.
        """
        if not samples:
            return cls()
        import numpy as np
        from scipy.optimize import nnls

        starts = np.cumsum([0, *(len(rows) for rows, _ in samples)])[:-1]
        summed = np.add.reduceat(features[[row for rows, _ in samples for row in rows]], starts)
        tokens = np.array([tokens for _, tokens in samples])
        noise = np.sqrt(np.maximum(1.0, tokens))
        matrix = np.vstack([np.diag(_PRIOR_STRENGTH), summed / noise[:, None]])
        targets = np.concatenate([np.multiply(_PRIOR_STRENGTH, _PRIOR), tokens / noise])
        return cls(TextFeatures(*map(float, nnls(matrix, targets)[0])))

    def count(self, features: "Array") -> list[float]:
        counts: list[float] = (features * self.rates).sum(axis=1).tolist()
        return counts
