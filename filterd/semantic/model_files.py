"""Where the language model is, and how it gets there."""

import importlib.util
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from filterd.errors import MissingExtraError, SettingsError, UnavailableError
from filterd.store.files import replacing

# In a folder as in a repository on Hugging Face. Of the networks, the first that exists is used.
_TOKENIZER = "tokenizer.json"
_NETWORKS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_LIBRARIES = ("onnxruntime", "tokenizers", "huggingface_hub")


class ModelFiles(NamedTuple):
    tokenizer: Path
    network: Path

    def stamp(self) -> str:
        """Return a text that changes when the model does."""
        return repr([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in self])


def find(model: str, state_dir: Path) -> ModelFiles:
    """Never downloads anything."""
    _require_libraries()
    if not os.path.isabs(model):
        if all(file.is_file() for file in _fetched(model, state_dir)):
            return _fetched(model, state_dir)
        raise SettingsError(f"semantic.model: {model} is not here yet; run `filterd fetch-model`")
    networks = [path for name in _NETWORKS if (path := Path(model, name)).is_file()]
    if not networks or not Path(model, _TOKENIZER).is_file():
        raise SettingsError(
            f"semantic.model: {model} must hold {_TOKENIZER} and one of {', '.join(_NETWORKS)}"
        )
    return ModelFiles(Path(model, _TOKENIZER), networks[0])


def fetch(model: str, state_dir: Path) -> ModelFiles:
    """Download a model by its name into the state directory, which must exist."""
    _require_libraries()
    files = _fetched(model, state_dir)
    sources = _download(model, [_TOKENIZER]), _download(model, list(_NETWORKS))
    for source, target in zip(sources, files, strict=True):
        with open(source, "rb") as downloaded, replacing(target, durable=True) as file:
            shutil.copyfileobj(downloaded, file)
    return files


def _download(model: str, names: list[str]) -> str:
    """Return the path, in the client's cache, of the first of these files that the model has."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import errors, hf_hub_download

    for name in names:
        try:
            return str(hf_hub_download(model, name))
        except errors.RemoteEntryNotFoundError:
            continue
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise SettingsError(
                f"semantic.model: Hugging Face has no model named {model!r};"
                " give a name such as OWNER/MODEL, or a folder's absolute path"
            ) from None
        except OSError as error:
            raise UnavailableError(f"cannot download {name} of {model}: {error}") from None
    raise SettingsError(f"semantic.model: {model} has no {' or '.join(names)}")


def _fetched(model: str, state_dir: Path) -> ModelFiles:
    name = f"model-{model.replace('/', '--')}"
    return ModelFiles(state_dir / f"{name}.json", state_dir / f"{name}.onnx")


def _require_libraries() -> None:
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise MissingExtraError("[semantic]", "semantic")
