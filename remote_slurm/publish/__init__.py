"""Delivers the store's events to their destinations."""
