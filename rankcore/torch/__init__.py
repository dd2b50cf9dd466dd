"""Parity with PyTorch."""
