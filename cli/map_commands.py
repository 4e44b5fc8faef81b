"""A map over the user's own items."""
