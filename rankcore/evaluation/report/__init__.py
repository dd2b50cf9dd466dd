"""Turns runs' results into a comparison table, its file formats, and one HTML page."""
