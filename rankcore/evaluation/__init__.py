"""Metrics, stored results and the report."""
