"""Flax layers and encoders, with their PyTorch names."""
