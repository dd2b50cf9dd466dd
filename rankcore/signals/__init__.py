"""Ways to propose and score items, and their blend."""
