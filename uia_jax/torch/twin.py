"""UIA in PyTorch, on transformers' BERT and tokenizer: the judge of parity, the peer in speed."""

import tempfile
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from rankcore.io import files
from rankcore.nn import weight_maps
from rankcore.text.backbone import Backbone
from uia_jax.model.towers import LABELS, Towers


class Twin(torch.nn.Module):
    """Its parameters have the authors' names."""

    def __init__(self, backbone: Backbone, towers: Towers, tensors: weight_maps.Tensors) -> None:
        super().__init__()
        self.towers = towers
        with tempfile.TemporaryDirectory() as folder:
            backbone.write_for_transformers(files.Path(folder))
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, split_special_tokens=True
            )
            config = transformers.AutoConfig.from_pretrained(folder)
        built = [
            transformers.AutoModel.from_config(config, add_pooling_layer=False, dtype=torch.float32)
            for _ in towers.names
        ]
        self.bert, self.query_bert = built[0], built[-1]
        self.load_state_dict({name: torch.tensor(tensor) for name, tensor in tensors.items()})
        self.eval()

    def inputs(self, texts: Sequence[str], tasks: Sequence[int] | None, limit: int) -> Any:
        """Padded to the longest text, as the authors do."""
        labels = None if tasks is None else [LABELS[task] for task in tasks]
        options = {"padding": True, "truncation": True, "max_length": limit, "return_tensors": "pt"}
        return self.tokenizer(list(texts), labels, **options).to(self.bert.device)

    def _pool(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        vectors = states[:, 0] if self.towers.spec.pooling == "cls" else mean
        return torch.nn.functional.normalize(vectors, dim=1) if self.towers.cosine else vectors

    def forward(self, requests: Any, items: Any) -> torch.Tensor:
        request_vectors = self._pool(
            self.query_bert(**requests).last_hidden_state, requests["attention_mask"]
        )
        item_vectors = self._pool(self.bert(**items).last_hidden_state, items["attention_mask"])
        return request_vectors @ item_vectors.T

    def loss(self, requests: Any, items: Any) -> torch.Tensor:
        scores = self.towers.scale * self(requests, items)
        return torch.nn.functional.cross_entropy(
            scores, torch.arange(len(scores), device=scores.device)
        )
