"""The command line."""

from rankjax.cli.program import main, run

__all__ = ["main", "run"]
