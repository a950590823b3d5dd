"""Reads and checks GRES configuration. Pure."""
