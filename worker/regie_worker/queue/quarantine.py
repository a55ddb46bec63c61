"""Keeps apart the runs that may be killing their workers, so that each crash tells more about which one it is.

A run that has lost several workers in one phase is a suspect there. Before it enters that phase again it waits for a
trial, with the suspects that are about to do the same thing. After each crash its trials are smaller, until it stands
alone. A worker holds one trial at a time, and its other runs go on. `lua/lib/crashes.lua` keeps the count.
"""

import asyncio
import math
from dataclasses import dataclass, field

from regie.live.records import Crashes, Phase
from regie.live.steps import Cleared, Confined, OnTrial
from regie_worker.queue.journal import Journal

_SUSPECT_AFTER: dict[Phase, int] = {"start": 2, "tools": 2, "model": 4}
"""Most runs are in a model call at any time, and are bystanders there."""
_SHRINKS_BY = 8
_GATHERS_FOR = 0.25


@dataclass(eq=False)
class _Suspect:
    charge: str
    """What it is about to do."""
    largest_trial: float
    called: asyncio.Future[int] = field(default_factory=asyncio.Future)
    """Gives the size of its trial."""
    left: asyncio.Event = field(default_factory=asyncio.Event)


class Quarantine:
    """One for each worker."""

    def __init__(self) -> None:
        self._waiting: list[_Suspect] = []
        self._trials: asyncio.Task[None] | None = None

    def admit(self, charge: str, crashes: Crashes) -> _Suspect:
        suspect = _Suspect(charge, math.ceil(crashes.crowd / _SHRINKS_BY) if crashes.crowd else math.inf)
        self._waiting.append(suspect)
        if not self._trials or self._trials.done():
            self._trials = asyncio.create_task(self._hold_trials())
        return suspect

    async def _hold_trials(self) -> None:
        await asyncio.sleep(_GATHERS_FOR)
        while waiting := [suspect for suspect in self._waiting if not suspect.called.done()]:
            groups: dict[tuple[str, float], list[_Suspect]] = {}
            for suspect in waiting:
                group = groups.setdefault((suspect.charge, suspect.largest_trial), [])
                group += [suspect] if len(group) < suspect.largest_trial else []
            trial = max(groups.values(), key=len)  # The more they are, the likelier that they are innocent.
            for suspect in trial:
                suspect.called.set_result(len(trial))
            for suspect in trial:
                await suspect.left.wait()
        self._waiting.clear()


class Phases:
    """One run's way through its phases. It costs nothing unless the run has lost a worker."""

    def __init__(self, journal: Journal, quarantine: Quarantine) -> None:
        self._journal, self._quarantine, self._crashes = journal, quarantine, journal.run.crashes
        self._phase: Phase | None = None
        self._suspect: _Suspect | None = None

    async def enter(self, phase: Phase, charge: str = "") -> None:
        """Clear the run of the phase that it has come through, and wait for a trial if it is a suspect in the next."""
        if not self._crashes:
            return
        if self._phase and self._crashes.pop(self._phase, None):
            self._journal.step(Cleared(self._phase))
        self.leave()
        self._phase = phase
        if (crashes := self._crashes.get(phase)) and crashes.count >= _SUSPECT_AFTER[phase]:
            self._journal.step(Confined())
            self._suspect = self._quarantine.admit(f"{phase} {charge}", crashes)
            self._journal.step(OnTrial(phase, await self._suspect.called))
            await self._journal.commit()

    def leave(self) -> None:
        if self._suspect:
            self._suspect.left.set()
