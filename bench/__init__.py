"""Régie beside its peers, against one paced model. docs/performance.md has the method."""
