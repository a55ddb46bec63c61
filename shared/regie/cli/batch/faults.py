"""What the user is told about the input."""

import sys

from regie.cli.terminal import printable
from regie.errors import SetupError


class BadInputError(SetupError):
    def __init__(self, where: str, fault: str) -> None:
        super().__init__(printable(f"{where}: {fault.rstrip('.')}. Nothing was spent."))


def warn(where: str, remark: str) -> None:
    print(printable(f"{where}: {remark}"), file=sys.stderr)
