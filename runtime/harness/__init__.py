"""The harness: what agents have learnt."""
