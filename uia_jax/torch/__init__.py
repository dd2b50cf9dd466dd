"""UIA to and from PyTorch."""
