"""The way of a request through HTTP: its connection, guard, body and reply."""
