"""The swarm's rules, and the supervisor that applies them."""
