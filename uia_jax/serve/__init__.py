"""A finished UIA workdir, answering requests."""
