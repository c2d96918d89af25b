"""From a message's first words to a vector of their meaning, on ONNX Runtime."""

import os
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from filterd.errors import SettingsError
from filterd.mail.excerpt import Excerpt
from filterd.semantic.model_files import ModelFiles

Vectors: TypeAlias = NDArray[np.float32]

_TOKENS = 128
_CHARACTERS = 1000  # enough for those


class Embedding(NamedTuple):
    vector: Vectors  # of unit length
    known: float  # the share of the text's tokens that are in the model's vocabulary


class Encoder:
    """Threads may share one. It uses one core for each, and lets others run meanwhile."""

    def __init__(self, files: ModelFiles) -> None:
        # Read when the library loads. Without it, the library reports its use over the network.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # errors are raised as well
        try:
            tokenizer = Tokenizer.from_file(files.tokenizer)
            tokenizer.truncation, tokenizer.padding = Truncation(_TOKENS), None
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(
                files.network, options, providers=["CPUExecutionProvider"]
            )
            added = self._tokenizer.added_tokens.items()
            self._unknown = [n for n, token in added if token.content in ("[UNK]", "<unk>")]
            self._inputs = [given.name for given in self._session.get_inputs()]
            self.size = len(self.embed(Excerpt(b"test")).vector)
        except Exception as error:  # the libraries' errors share no other base
            raise SettingsError(
                f"semantic.model: {files.network} is not a usable sentence encoder: {error}"
            ) from None

    def embed(self, excerpt: Excerpt) -> Embedding:
        text = b"\n".join((excerpt.subject, excerpt.text)).decode()[:_CHARACTERS]
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        states = self._session.run(None, {name: inputs[name] for name in self._inputs})[0]
        mean = states[0].mean(axis=0)
        return Embedding(mean / np.linalg.norm(mean), 1 - np.isin(ids, self._unknown).mean())


@lru_cache(maxsize=1)
def encoder_of(files: ModelFiles, stamp: str) -> Encoder:
    """Load a model once in each process, and again if its `stamp` changes."""
    return Encoder(files)
