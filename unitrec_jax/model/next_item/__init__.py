"""The next-item model: vectors of items and of users, whose product is the score."""
