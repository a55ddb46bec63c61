"""What is measured: the same agent, served three ways."""
