"""A pretrained model's architecture, tokenizer and pooling, from the hub, a folder or a workdir."""

import dataclasses
import functools
import json
import tempfile
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rankcore.errors import UserError
from rankcore.io import files, tensor_files
from rankcore.text import tokens

SMALL_FILES = ["*.json", "vocab.txt", "merges.txt", "*.model"]
ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")
POOLINGS = {"cls": "pooling_mode_cls_token", "mean": "pooling_mode_mean_tokens"}


@dataclasses.dataclass(frozen=True)
class Backbone:
    """All but the weights."""

    config: dict[str, Any]
    tokenizer_files: dict[str, str]
    pooling: str | None  # A sentence-transformers model's own.
    normalizes: bool

    @functools.cached_property
    def tokenizer(self) -> tokens.Tokenizer:
        return tokens.Tokenizer(self.tokenizer_files["tokenizer.json"])

    def write_for_transformers(self, folder: files.Path) -> None:
        files.write_json(folder / "config.json", self.config)
        for name, text in self.tokenizer_files.items():
            files.write_text(folder / name, text)


def _folder(name: str, patterns: Sequence[str]) -> files.Path:
    """The model's folder; from the hub, with the files that match `patterns`."""
    if files.is_local(name) and files.resolve(name).is_dir():
        return files.resolve(name)
    import huggingface_hub

    try:
        return files.Path(huggingface_hub.snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:  # The hub client and its HTTP library share no base class.
        raise UserError(
            f"The backbone {name!r} is not a folder and could not be downloaded "
            f"({type(error).__name__}). Check the name and the network, or pass "
            "--config.model.backbone=NAME_OR_FOLDER."
        ) from None


def check_architecture(config: Mapping[str, Any], name: str, supported: Collection[str]) -> None:
    activation = config.get("hidden_act") or config.get("activation_function", "gelu")
    for feature, value, known in [
        ("architecture", config.get("model_type"), supported),
        ("activation", activation, ACTIVATIONS),
        ("position encoding", config.get("position_embedding_type", "absolute"), ["absolute"]),
    ]:
        if value not in known:
            raise UserError(
                f"{name} has the unsupported {feature} {value!r}; this model takes "
                f"{' or '.join(known)}. Choose another --config.model.backbone."
            )


def _sentence_head(folder: files.Path, name: str) -> tuple[str | None, bool]:
    """The pooling and normalisation that a sentence-transformers folder declares."""
    if not (folder / "modules.json").exists():
        return None, False
    modules = {
        m["type"].split(".")[-1]: m["path"] for m in files.read_json(folder / "modules.json")
    }
    if extra := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise UserError(f"{name} has the unsupported module {', '.join(sorted(extra))}.")
    pooling = None
    if "Pooling" in modules:
        options = files.read_json(folder / modules["Pooling"] / "config.json")
        switched_on = "+".join(
            k for k, on in options.items() if k.startswith("pooling_mode_") and on
        )
        pooling = options.get("pooling_mode") or switched_on
        pooling = {switch: mode for mode, switch in POOLINGS.items()}.get(pooling, pooling)
    return pooling, "Normalize" in modules


def fetch(name: str, supported: Collection[str]) -> Backbone:
    folder = _folder(name, SMALL_FILES)
    if not (folder / "config.json").exists():
        raise UserError(f"The backbone {name} has no config.json. Pass a Hugging Face model.")
    check_architecture(files.read_json(folder / "config.json"), name, supported)
    if not any((folder / file).exists() for file in ("tokenizer.json", "vocab.txt", "vocab.json")):
        raise UserError(f"The backbone {name} has no tokenizer. Save it into the same folder.")
    import transformers

    config = json.loads(transformers.AutoConfig.from_pretrained(str(folder)).to_json_string(False))
    config.pop("_name_or_path", None)
    with tempfile.TemporaryDirectory() as scratch:
        transformers.AutoTokenizer.from_pretrained(str(folder)).save_pretrained(scratch)
        saved = {
            path.name: path.read_bytes().decode() for path in files.Path(scratch).glob("*.json")
        }
    return Backbone(config, saved, *_sentence_head(folder, name))


def weights_folder(name: str) -> files.Path:
    folder = _folder(name, [*SMALL_FILES, "model*.safetensors"])
    if not any(folder.glob("model*.safetensors")):
        folder = _folder(name, [*SMALL_FILES, "pytorch_model*.bin"])
    return folder


def weights(name: str) -> dict[str, np.ndarray]:
    return tensor_files.read_folder(weights_folder(name))
