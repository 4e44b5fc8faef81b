"""Thin Ray shells around the runtime."""
