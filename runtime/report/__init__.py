"""What a swarm did and when, worked out from its logs."""
