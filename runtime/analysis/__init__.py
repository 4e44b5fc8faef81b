"""Answering one question about a whole codebase. `api` is what a kernel knows as `analysis`."""
