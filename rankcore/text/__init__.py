"""Pretrained tokenizers, and token ids packed into rows."""
