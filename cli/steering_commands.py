"""Steering one agent."""
