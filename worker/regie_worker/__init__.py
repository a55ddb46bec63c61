"""The worker: takes runs from the queue and drives the model and the tools."""
