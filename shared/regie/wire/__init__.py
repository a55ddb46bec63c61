"""What gateways, workers and clients exchange: events, states, views and history entries. No I/O."""
