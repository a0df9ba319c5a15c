"""A stand-in for a provider's tokeniser, fitted to the counts that the provider gave."""

import json
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from scaffoldbench.record.messages import Block, ProviderBlock, ToolCall, ToolSpec

Part = Block | ToolSpec

_WORD = re.compile(r"[A-Za-z]+")
_MARK = re.compile(r"\d{1,3}|\n|[!-/:-@\[-`{-~]+")


class Shape(NamedTuple):
    """What makes a text cost tokens. Hashes, code, prose and Chinese differ in these."""

    characters: float
    letters: float
    words: float
    marks: float
    """Groups of digits, runs of punctuation, and line ends."""
    extra_bytes: float
    """Those beyond one a character, in UTF-8."""
    blocks: float


_USUAL = Shape(characters=0.25, letters=0, words=0, marks=0, extra_bytes=0.25, blocks=4)
"""The tokens for each, until counts say otherwise."""
_TRUST_IN_USUAL = Shape(characters=10, letters=10, words=3, marks=3, extra_bytes=3, blocks=0.3)


def shape(part: Part) -> Shape:
    match part:
        case ToolCall(id=None):  # it is in the reply's text, and is not sent twice
            return Shape(0, 0, 0, 0, 0, 0)
        case ToolCall():
            text = part.name + json.dumps(part.arguments, ensure_ascii=False)
        case ToolSpec():
            text = part.name + part.description + json.dumps(part.parameters)
        case ProviderBlock():
            text = str(part.wire.get("content") or part.wire)
        case _:
            text = part.text
    words, extra_bytes = _WORD.findall(text), len(text.encode(errors="replace")) - len(text)
    return Shape(len(text), sum(map(len, words)), len(words), len(_MARK.findall(text)), extra_bytes, 1)


class Tokeniser:
    def __init__(self, samples: Sequence[tuple[Sequence[Shape], float]] = ()) -> None:
        """Each sample is some parts, and the tokens that they came to together."""
        self._rates = _fit(samples) if samples else _USUAL

    def count(self, shape: Shape) -> float:
        return sum(rate * amount for rate, amount in zip(self._rates, shape, strict=True))


def _fit(samples: Sequence[tuple[Sequence[Shape], float]]) -> Shape:
    """Non-negative least squares, with a weak pull to the usual rates for when the samples are few."""
    import numpy as np
    from scipy.optimize import nnls

    rows, targets = list(np.diag(_TRUST_IN_USUAL)), list(np.multiply(_TRUST_IN_USUAL, _USUAL))
    for shapes, tokens in samples:
        noise = math.sqrt(max(1.0, tokens))
        rows.append(np.sum(shapes, axis=0) / noise)
        targets.append(tokens / noise)
    return Shape(*map(float, nnls(np.array(rows), np.array(targets))[0]))
