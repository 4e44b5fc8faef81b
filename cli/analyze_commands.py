"""Codebase analysis."""
