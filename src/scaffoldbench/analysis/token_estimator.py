"""Estimates token counts with a linear model of text features, fitted to the provider's counts."""

import json
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from scaffoldbench.record.messages import Block, ProviderBlock, ToolCall, ToolSpec

Part = Block | ToolSpec

_WORD = re.compile(r"[A-Za-z]+")
_SYMBOL = re.compile(r"\d{1,3}|\n|[!-/:-@\[-`{-~]+")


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


def text_features(part: Part) -> TextFeatures:
    match part:
        case ToolCall(id=None):  # it is in the reply's text, and is not sent twice
            return TextFeatures(0, 0, 0, 0, 0, 0)
        case ToolCall():
            text = part.name + json.dumps(part.arguments, ensure_ascii=False)
        case ToolSpec():
            text = part.name + part.description + json.dumps(part.parameters)
        case ProviderBlock():
            text = str(part.wire.get("content") or part.wire)
        case _:
            text = part.text
    words, extra_bytes = _WORD.findall(text), len(text.encode(errors="replace")) - len(text)
    return TextFeatures(
        len(text), sum(map(len, words)), len(words), len(_SYMBOL.findall(text)), extra_bytes, 1
    )


class TokenEstimator:
    """A linear model from text features to tokens. With no samples, it uses the prior."""

    def __init__(self, samples: Sequence[tuple[Sequence[TextFeatures], float]] = ()) -> None:
        """Each sample is the features of a group of parts, and the group's measured token count."""
        self._rates = _fit(samples) if samples else _PRIOR

    def count(self, features: TextFeatures) -> float:
        return sum(rate * amount for rate, amount in zip(self._rates, features, strict=True))


def _fit(samples: Sequence[tuple[Sequence[TextFeatures], float]]) -> TextFeatures:
    """Non-negative least squares, weakly regularised towards the prior in case there are few samples."""
    import numpy as np
    from scipy.optimize import nnls

    rows, targets = list(np.diag(_PRIOR_STRENGTH)), list(np.multiply(_PRIOR_STRENGTH, _PRIOR))
    for features, tokens in samples:
        noise = math.sqrt(max(1.0, tokens))
        rows.append(np.sum(features, axis=0) / noise)
        targets.append(tokens / noise)
    return TextFeatures(*map(float, nnls(np.array(rows), np.array(targets))[0]))
