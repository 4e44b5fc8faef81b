"""Copies of a directory that travel through the store."""
