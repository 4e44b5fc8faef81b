"""What an agent and a swarm are, with no Ray."""
