"""`regie migrate`."""

import sys
import time

from regie.cli.shell import with_unchecked_store


def migrate() -> None:
    """Bring an earlier release's data up to date. Stop its servers first. It can be interrupted and repeated."""
    from regie.store.migrate import migrate

    progress = Progress()
    migrated = with_unchecked_store(lambda store: migrate(store, progress))
    progress.finish()
    print("Migrated. Start the gateways and workers." if migrated else "The data is up to date.")


class Progress:
    """Prints each kind of work as it begins, once a second, and with its last count."""

    def __init__(self) -> None:
        self._what, self._unprinted, self._next_print = "", "", 0.0

    def __call__(self, what: str, count: int) -> None:
        if what != self._what:
            self.finish()
        self._what, self._unprinted = what, f"{what}: {count:,}"
        if time.monotonic() > self._next_print:
            self.finish()
            self._next_print = time.monotonic() + 1

    def finish(self) -> None:
        if self._unprinted:
            print(self._unprinted, file=sys.stderr, flush=True)
        self._unprinted, self._next_print = "", 0.0
