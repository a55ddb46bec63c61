"""What a request can do to runs and threads, whichever protocol it speaks."""
