"""Reads files by their bytes, and makes of them what the model takes, whoever sent them.

Each library is imported when the first file needs it, so that a process starts without them.
"""


class UnfitError(ValueError):
    """The model cannot be given this file. The message says why, and quotes nothing of the file."""
