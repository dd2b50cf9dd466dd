"""What both rankers share: tables, tokens, layers, training, evaluation and the run directory."""
