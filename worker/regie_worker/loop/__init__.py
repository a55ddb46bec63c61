"""The agent loop, from a claimed run to its end or pause."""
