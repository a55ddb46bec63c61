"""What a process needs around its work: its launch, environment, logs, traces and background tasks."""
