"""Gathers evidence, records advice and carries it out. The decisions are in `recovery`."""
