"""UniTRec: BART reads a user's history and ranks candidates by a score head and by perplexity."""
