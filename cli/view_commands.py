"""Views of a whole swarm."""
