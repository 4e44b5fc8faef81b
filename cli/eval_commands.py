"""Measuring answer quality."""
