"""The errors that every part of Régie knows."""


class SetupError(Exception):
    """Something that the operator has to put right. The command line prints it without a traceback."""


class UnreachableError(SetupError):
    """Redis or the database is not there as a process starts, but may be soon."""


class DatabaseAwayError(Exception):
    """The database cannot be reached, does not answer in time, or takes no writes. Trying again may help."""
