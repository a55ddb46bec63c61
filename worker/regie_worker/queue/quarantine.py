"""Keeps apart the runs that may be killing their workers, so that each crash tells more about which one it is.

A run that has lost several workers while it did one thing, such as calling one tool, is a suspect. Before it does that
again it waits for a trial, with the suspects that are about to do the same. After each crash its trials are smaller,
until it stands alone. A worker holds one trial at a time, and those of its runs that have lost no worker go on.
`lua/lib/crashes.lua` keeps the count.
"""

import asyncio
import math
from dataclasses import dataclass, field

from regie.live.records import Crashes
from regie.live.steps import Cleared, Confined, OnTrial
from regie_worker.queue.journal import Journal

_SUSPECT_AFTER, _IN_MODEL_CALLS = 2, 4
"""Most runs are in a model call at any time, and are bystanders there."""
_SHRINKS_BY = 8
_GATHERS_FOR = 0.25


@dataclass(eq=False)
class _Suspect:
    charges: str
    largest_trial: float
    called: asyncio.Future[int] = field(default_factory=asyncio.Future)
    """Gives the size of its trial."""
    left: asyncio.Event = field(default_factory=asyncio.Event)


class Quarantine:
    """One for each worker."""

    def __init__(self) -> None:
        self._waiting: list[_Suspect] = []
        self._trials: asyncio.Task[None] | None = None
        self.at_large: set[asyncio.Event] = set()
        """Runs that have lost one worker and are doing the same again. No trial begins until they have left."""

    @property
    def is_sitting(self) -> bool:
        return bool(self._trials and not self._trials.done())

    def admit(self, charges: str, crashes: Crashes) -> _Suspect:
        suspect = _Suspect(charges, math.ceil(crashes.crowd / _SHRINKS_BY) if crashes.crowd else math.inf)
        self._waiting.append(suspect)
        if not self.is_sitting:
            self._trials = asyncio.create_task(self._hold_trials())
        return suspect

    async def _hold_trials(self) -> None:
        await asyncio.sleep(_GATHERS_FOR)
        for left in list(self.at_large):
            await left.wait()
        while waiting := [suspect for suspect in self._waiting if not suspect.called.done()]:
            groups: dict[tuple[str, float], list[_Suspect]] = {}
            for suspect in waiting:
                group = groups.setdefault((suspect.charges, suspect.largest_trial), [])
                group += [suspect] if len(group) < suspect.largest_trial else []
            trial = max(groups.values(), key=len)  # The more they are, the likelier that they are innocent.
            for suspect in trial:
                suspect.called.set_result(len(trial))
            for suspect in trial:
                await suspect.left.wait()
        self._waiting.clear()


class Phases:
    """One run's way from its start through model calls and tools. It costs nothing unless the run has lost a worker."""

    def __init__(self, journal: Journal, quarantine: Quarantine) -> None:
        self._journal, self._quarantine, self._crashes = journal, quarantine, journal.run.crashes
        self._charges = ""
        self._left: asyncio.Event | None = None

    async def enter(self, charges: str) -> None:
        """Clear the run of what it has come through, and wait for a trial if what comes next calls for one."""
        if not self._crashes:
            return
        if [self._crashes.pop(charge) for charge in self._charges.split() if charge in self._crashes]:
            self._journal.step(Cleared(self._charges))
        self.leave()
        self._charges = charges
        worst = max((self._crashes.get(charge, Crashes()) for charge in charges.split()), key=lambda one: one.count)
        is_in_a_tool = worst.count and charges.startswith("tool:")
        is_suspect = worst.count >= (_IN_MODEL_CALLS if charges == "model" else _SUSPECT_AFTER)
        if is_suspect or (is_in_a_tool and self._quarantine.is_sitting):
            self._journal.step(Confined())
            suspect = self._quarantine.admit(charges, worst)
            self._left = suspect.left
            self._journal.step(OnTrial(charges, await suspect.called))
            await self._journal.commit()
        elif is_in_a_tool:
            self._left = asyncio.Event()
            self._quarantine.at_large.add(self._left)

    def leave(self) -> None:
        if self._left:
            self._left.set()
            self._quarantine.at_large.discard(self._left)
