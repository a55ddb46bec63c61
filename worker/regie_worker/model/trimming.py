"""Chooses what to leave out of a thread that has grown too large for a request. No I/O."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from regie.wire.history import Answer, Block, Entry, Omission, Returned, Why, summary_of
from regie_worker.model.omissions import Part, parts, text_of

Weigh = Callable[[Block], float]

_KEPT = 0.6
"""The share of the limit that a trimmed thread takes. The rest lets it grow, with its cache, for a good while."""
_CUT_TO = 0.1
"""The share of the limit that stays of a text which is too large by itself."""


@dataclass
class Piece:
    """One block of a part, and how much of the limit it takes."""

    part: Part
    index: int
    block: Block
    weight: float

    @property
    def is_file(self) -> bool:
        return self.block["type"] in ("image", "document")

    def omission(self, run: str, why: Why, characters: int | None = None) -> Omission:
        what = self.block["type"].replace("_", " ")
        return Omission(run, why, self.part.entry.run, self.part.name, self.index, what, characters)

    def shrink(self, run: str, weight: float) -> Omission:
        """Bring it down to that weight, if it is text, or else leave it out."""
        characters = int(len(text_of(self.block) or "") * weight / self.weight)
        self.weight = weight if characters else 0
        return self.omission(run, Why.TRIMMED, characters or None)


def pieces_of(entries: Sequence[Entry], weigh: Weigh) -> list[Piece]:
    """The blocks that are sent: none from before the last summary."""
    pieces: list[Piece] = []
    for _, part in parts(entries):
        summary = summary_of(part.entry) if isinstance(part.entry, Answer) else None
        if summary is not None:
            pieces.clear()
        pieces += [Piece(part, index, block, weigh(block)) for index, block in enumerate(part.blocks)][summary:]
    return pieces


def trim(entries: Sequence[Entry], weigh: Weigh, excess: float, *, files_first: bool) -> list[Omission]:
    """The omissions that take at least `excess` off the thread's weight. None, if the run's own question is too large.

    First goes whatever is too large by itself, then the run's own results if they alone do not fit, and then the
    oldest files or the oldest runs.
    """
    run, pieces = entries[-1].run, pieces_of(entries, weigh)
    own = [piece for piece in pieces if piece.part.entry.run == run]
    earlier = [piece for piece in pieces if piece.part.entry.run != run]
    results = [piece for piece in own if isinstance(piece.part.entry, Returned)]
    limit = _weight(pieces) - excess
    if _weight(own) - _weight(results) > limit:
        return []

    loose = [piece for piece in earlier if not isinstance(piece.part.entry, Answer)]
    omissions = [piece.shrink(run, limit * _CUT_TO) for piece in loose if piece.weight > limit]
    if _weight(own) > limit:
        omissions += _shrink_results(run, results, _weight(own) - limit * _KEPT * (1 - _CUT_TO))
    # What has gone so far may be all that was wrong, and then the older messages stay.
    if (total := _weight(pieces)) <= limit * (1 - _CUT_TO) and omissions:
        return omissions
    over = total - limit * _KEPT
    for piece in (piece for piece in loose if files_first and piece.is_file and piece.weight):
        if over > 0:
            over -= piece.weight
            omissions.append(piece.shrink(run, 0))
    return omissions + _drop_runs(run, earlier, over)


def _shrink_results(run: str, results: list[Piece], over: float) -> Iterator[Omission]:
    """The oldest go first. The newest keeps what room there is."""
    for piece in (piece for piece in results if piece.weight):
        if over > 0:
            kept = max(piece.weight - over, 0)
            over -= piece.weight
            yield piece.shrink(run, kept)


def _drop_runs(run: str, earlier: list[Piece], over: float) -> list[Omission]:
    weights = {of: _weight(list(group)) for of, group in groupby(earlier, lambda piece: piece.part.entry.run)}
    over, runs, dropped = min(over, sum(weights.values())), [*weights, run], 0
    while over > 0 and dropped < len(weights):
        over -= weights[runs[dropped]]
        dropped += 1
    return [Omission(run, Why.TRIMMED, of_run=runs[dropped])] if dropped else []


def _weight(pieces: list[Piece]) -> float:
    return sum(piece.weight for piece in pieces)
