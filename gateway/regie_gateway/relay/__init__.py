"""The relay: a run's frames, from Redis to each client that is watching."""
