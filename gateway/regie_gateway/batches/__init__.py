"""Batches: taking their items in, and feeding those to Redis."""
