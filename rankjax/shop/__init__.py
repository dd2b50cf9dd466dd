"""Search, shelves and recommendations from a shop's log, by every signal that it supports."""
