"""The instrument: the paced model, the clients, and the processes under test."""
