"""Timings and sizes. Run them on a quiet machine; docs/performance.md has the figures."""
