"""Model calls: building the request, reading the stream, and pricing it."""
