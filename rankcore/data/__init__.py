"""Users' files, read into checked tables."""
