"""UniTRec to and from PyTorch."""
