"""UIA's data sets, as arrays."""
