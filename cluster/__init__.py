"""The daemon: its Ray node, its gateway and the gateway's client."""
