"""UniTRec's data sets, as arrays."""
