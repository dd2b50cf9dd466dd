"""Tiny random backbones and a small shop, made without the network."""

import string

import tokenizers

from rankjax.cli import demo
from tests import helpers

DEMO = helpers.ROOT / "rankcore/data/demo_shop"
WIDTH = 16


def _save(folder, model_class, config, tokenizer):
    import torch

    torch.manual_seed(0)
    model = model_class(config)
    with torch.no_grad():  # Large enough that a wrong activation or mask shows.
        for name, parameter in model.named_parameters():
            is_table = "embed" in name.split(".")[-2] or name == "shared.weight"
            is_scale = "norm" in name.lower() and name.endswith("weight")
            parameter.normal_(
                float(is_scale), 0.02 if is_table and "norm" not in name.lower() else 0.3
            )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def bert(folder):
    import transformers

    words = sorted(
        {w for text in demo.texts().values() for w in text.lower().split() if w.isalpha()}
    )
    letters = list(string.ascii_lowercase + string.digits + string.punctuation)
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    pieces += ["is", "relevant", "similar", "complementary", *words]
    vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=WIDTH,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=24,
        max_position_embeddings=128,
    )
    _save(folder, transformers.BertModel, config, transformers.BertTokenizer(vocab=vocabulary))


def _byte_tokenizer():
    import json

    import transformers

    learner = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    learner.train_from_iterator(
        demo.texts().values(), 700, special_tokens=special, show_progress=False
    )
    learnt = json.loads(learner.to_str())["model"]
    return transformers.RobertaTokenizer(
        vocab=learnt["vocab"], merges=list(map(tuple, learnt["merges"]))
    )


def bart(folder):
    import transformers

    tokenizer = _byte_tokenizer()
    config = transformers.BartConfig(
        vocab_size=len(tokenizer),
        d_model=WIDTH,
        encoder_layers=2,
        decoder_layers=1,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=24,
        decoder_ffn_dim=24,
        max_position_embeddings=256,
    )
    _save(folder, transformers.BartModel, config, tokenizer)


def roberta(folder):
    import transformers

    tokenizer = _byte_tokenizer()
    config = transformers.RobertaConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=24,
        max_position_embeddings=130,
        type_vocab_size=1,
    )
    _save(folder, transformers.RobertaModel, config, tokenizer)


def shop(folder):
    """The demo shop with a third of its shoppers."""
    helpers.write_csv(folder / "items.csv", helpers.read_csv(DEMO / "items.csv"))
    events = helpers.read_csv(DEMO / "events.csv")
    helpers.write_csv(folder / "events.csv", [e for e in events if int(e["user_id"][1:]) % 3 == 0])
