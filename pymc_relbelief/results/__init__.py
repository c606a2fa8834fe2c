"""Stored groups and printed tables."""
