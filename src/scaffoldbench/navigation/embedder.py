"""Embeds text with a sentence-embedding model in ONNX format, which runs on this machine."""

import os
import threading
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from scaffoldbench.errors import InputError
from scaffoldbench.files import content_hash
from scaffoldbench.formatting import encodable

_MAX_TOKENS = 256
_loading = threading.Lock()


class Embedder:
    """An embedding model and its tokenizer. `key` identifies both, for caches."""

    def __init__(self, weights: Path, vocabulary: Path) -> None:
        # ONNX Runtime reports to Microsoft unless this is set before it is imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(vocabulary)
        tokenizer.padding, tokenizer.truncation = None, Truncation(_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        # Idle threads would otherwise spin, on cores that the sandboxes need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [wanted.name for wanted in self._session.get_inputs()]
        self.key = content_hash(weights.read_bytes(), vocabulary.read_bytes(), _MAX_TOKENS)

    def embed(self, text: str) -> NDArray[np.float32]:
        """The mean-pooled, normalised embedding. Texts are not batched, so that none affects another."""
        ids = np.array([self._tokenizer.encode(encodable(text)).ids], dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        feed = {name: known.get(name, np.zeros_like(ids)) for name in self._inputs}
        output = self._session.run(None, feed)[0]
        vector: NDArray[np.float32] = output.reshape(-1, output.shape[-1]).mean(axis=0)
        return vector / np.linalg.norm(vector)


def load_embedder(model: str, weights: str) -> Embedder:
    """Load a model from a folder, or from the Hugging Face Hub as `owner/name[@revision]`."""
    with _loading:
        return _load(model, weights)


@cache
def _load(model: str, weights: str) -> Embedder:
    try:
        return Embedder(_fetch(model, weights), _fetch(model, "tokenizer.json"))
    except Exception as error:  # the Hub, ONNX Runtime and tokenizers share no base class
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The embedding model `{model}` cannot be loaded: {reason}\n"
            f"Set `model` to a Hugging Face model, or to a folder, that has tokenizer.json and {weights}."
        ) from error


def _fetch(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, revision = model.partition("@")
    # Prefer the cached copy, so that a resumed run keeps its model and needs no network.
    kept = try_to_load_from_cache(repository, name, revision=revision or None)
    return Path(
        kept if isinstance(kept, str) else hf_hub_download(repository, name, revision=revision or None)
    )
