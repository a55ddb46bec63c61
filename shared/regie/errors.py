"""The error that stops a command."""


class SetupError(Exception):
    """Something that the operator has to put right. The command line prints it without a traceback."""
