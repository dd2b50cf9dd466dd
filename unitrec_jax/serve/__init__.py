"""A finished UniTRec workdir, answering requests."""
