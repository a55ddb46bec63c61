"""The one way to recover from a refused request: find what is at fault, and repair or leave out only that. No I/O.

What is left out is only tried at first. It joins the history once the API has taken the request, which is the evidence
that it was at fault. So a refusal that is not the content's fault touches nothing.
"""

import math
import re
import time
from collections.abc import Callable, Iterator
from itertools import combinations

from regie.wire.history import THINKING, Answer, Block, Omission, Why, summary_of
from regie.wire.reasons import Reason
from regie_worker.model import sizes
from regie_worker.model.definition import Definition, Request
from regie_worker.model.failures import ModelError, without_addresses
from regie_worker.model.omissions import largest_image_side
from regie_worker.model.prompt import current_container
from regie_worker.model.trimming import Piece, pieces_of, trim

_MOST_TRIES = 60
_MOST_SETS, _MOST_SPANS = 64, 16
_ENVELOPE_BYTES = 1000
"""Room for what joins a request as it is sent: `max_tokens`, and a cloud's own fields."""
_LIGHT_SIDE = 2000
"""Pixels, for an image over the 5 MB that Bedrock and Vertex take."""

_PATH = re.compile(r"messages[.\[](\d+)\]?\.content[.\[](\d+)\]?(?:\.(?:tool_result\.)?content[.\[](\d+))?")
_PIXELS = re.compile(r"dimension\D*?(\d{3,5}) ?(?:pixels|px)", re.I)
_TOKENS = (
    re.compile(r"too long: (?P<used>\d+) tokens > (?P<most>\d+)"),
    re.compile(r"exceed context limit: (?P<used>\d+) \+ (?P<answer>\d+) > (?P<most>\d+)"),
    re.compile(r"\((?P<used>\d+) tokens\) exceeds the available context size \((?P<most>\d+)"),
    re.compile(r"maximum context length is (?P<most>\d+) tokens\D+(?P<used>\d+)"),
)
_TOO_LONG = re.compile(
    r"(^|: ?| - |[\"'])(the )?(prompt|input) is too long"  # At the start of the message, or of one that a proxy quotes.
    r"|(context.(window|length|size)|token count).{0,20}exceed|exceed.{0,25}context",
    re.I,
)
_TOO_MUCH_MEDIA = re.compile(
    r"too much media|too many (images|documents)|maximum of \d+ (PDF|image)|document_text_limit_exceeded", re.I
)
_MAX_TOKENS = re.compile(r"max_tokens: \d+ > (\d+)")
_KINDS: tuple[tuple[re.Pattern[str], Callable[[Block], bool]], ...] = (
    (re.compile(r"download|\burls?\b|_urls?_|robots\.txt", re.I), lambda block: block["source"]["type"] == "url"),
    (re.compile(r"\bimage", re.I), lambda block: block["type"] == "image"),
    (re.compile(r"\bpdf|\bdocument", re.I), lambda block: block["type"] == "document"),
    (re.compile(r"\bmedia|\bfile\b|file_|base64", re.I), lambda block: True),
)
"""What an error that names no place may speak of, and the files that it can then mean."""


class Recovery:
    """Serves one turn. `omissions` are those to try with its next request."""

    def __init__(self, definition: Definition, run: str) -> None:
        self._definition, self._run = definition, run
        self._named: list[Omission] = []
        self._guessed: list[Omission] = []
        self._guesses: Iterator[list[Omission]] = iter(())
        self._is_meant: Callable[[Block], bool] | None = None
        self._tries, self._has_repeated = 0, False
        self.failure: Reason | None = None
        """A better name for the last error, if it has one."""

    @property
    def omissions(self) -> list[Omission]:
        return self._named + self._guessed

    @property
    def tried(self) -> tuple[list[Omission], list[Omission]]:
        """What `resume` takes, for a call that another worker will hear the answer to."""
        return self._named, self._guessed

    def resume(self, tried: tuple[list[Omission], list[Omission]]) -> None:
        (self._named, self._guessed), self._has_repeated = tried, True

    def accepted(self) -> list[Omission]:
        """The API has taken the request. Returns the omissions, which from now on are the history's."""
        proven, self._named, self._guessed, self._is_meant = self.omissions, [], [], None
        return proven

    def foresee(self, request: Request) -> bool:
        """Leave out what is sure to be refused, or leaves the answer no room. Returns whether there was any."""
        container = current_container(request.entries, self._definition.features)
        if container and container.container_expires and container.container_expires < time.time():
            return self._add([Omission(self._run, Why.CONTAINER_EXPIRED)])
        platform = self._definition.platform
        linked = [] if platform.takes_urls else [one for one in _files(request) if one.block["source"]["type"] == "url"]
        if linked:
            return self._add([one.omission(self._run, Why.NOT_FETCHED) for one in linked])
        if (excess := len(request.fields_json) + _ENVELOPE_BYTES - platform.request_bytes) > 0:
            return self._add(trim(request.entries, sizes.size, excess, files_first=True))
        window = self._definition.context_window
        limit, used = window - min(self._definition.max_tokens, window // 4), _last_count(request)
        return used > limit and not self._definition.compacts and self._add(self._trim_tokens(request, used, limit))

    def shrink(self, request: Request, share: float) -> bool:
        """Leave out what brings the prompt down to that share of its tokens. Returns whether there was any."""
        return self._add(self._trim_tokens(request, 1000, round(1000 * share)))

    def repair(self, error: ModelError, request: Request) -> bool:
        """Find what may make a refused request acceptable. Returns whether there is something to try."""
        self.failure = None
        is_container = "container" in without_addresses(error.text).lower() and current_container(
            request.entries, self._definition.features
        )
        if is_container and error.reason in (Reason.REJECTED, Reason.NOT_FOUND):
            return self._add([Omission(self._run, Why.CONTAINER_EXPIRED)])
        if error.reason is Reason.TOO_LARGE or (error.code or "").startswith("request_json_values"):
            # A proxy's limit is not known, so each try takes off a good part.
            return self._add(trim(request.entries, sizes.size, len(request.fields_json) / 10, files_first=True))
        if error.reason not in (Reason.REJECTED, Reason.NOT_FOUND):
            return False
        said = f"{error.text} {error.code or ''} {error.type if error.type != 'invalid_request_error' else ''}"
        if self._learn(said):
            return True
        if (overflow := self._overflow(said, request)) is not None:
            self.failure = Reason.CONTEXT_WINDOW
            return self._add(overflow)
        return (
            self._add(self._scaling(error, request))
            or self._add(self._named_blocks(error, request))
            or self._add(self._thinking(said, request))
            or self._add(self._excess_media(said, request))
            or self._guess(said, request)
            or self._trim_by_our_count(request)
        )

    def _add(self, omissions: list[Omission]) -> bool:
        new = [omission for omission in omissions if omission not in self._named]
        self._tries += 1
        if not new or self._tries > _MOST_TRIES:
            return False
        self._named += new
        return True

    def _learn(self, said: str) -> bool:
        """Give up a default of Régie's own that this provider does not take."""
        definition = self._definition
        if (most := _MAX_TOKENS.search(said)) and not definition.agent.max_tokens:
            is_news, definition.max_tokens = (
                int(most[1]) < definition.max_tokens,
                min(int(most[1]), definition.max_tokens),
            )
        elif re.search(r"context_management|compact[-_]20|invalid beta flag", said):
            is_news, definition.adds_compaction = definition.adds_compaction, False
        elif re.search(r"adaptive thinking is not supported|thinking\S*: Input tag 'adaptive'", said):
            is_news = definition.give_up_thinking()
        else:
            return False
        self._tries += 1
        return is_news or self._tries == 1  # Another run may have learnt it while this one's request was under way.

    def _overflow(self, said: str, request: Request) -> list[Omission] | None:
        """What to trim, if the error says that the prompt is too long."""
        if counts := next(filter(None, (pattern.search(said) for pattern in _TOKENS)), None):
            room = int(counts["most"]) - int(counts.groupdict().get("answer", 0))
            return self._trim_tokens(request, int(counts["used"]), room)
        return self._trim_tokens(request, 10, 9) if _TOO_LONG.search(said) and not _PATH.search(said) else None

    def _trim_by_our_count(self, request: Request) -> bool:
        used, window = request.prompt_tokens, self._definition.context_window
        if used <= window:
            return False
        self.failure = Reason.CONTEXT_WINDOW
        return self._repeat() or self._add(self._trim_tokens(request, used, window))

    def _repeat(self) -> bool:
        """Make the same request once more before a guess, which a refusal that passes would seem to prove."""
        is_first, self._has_repeated = not self._has_repeated, True
        return is_first

    def _trim_tokens(self, request: Request, used: int, limit: int) -> list[Omission]:
        """Our estimates say which blocks are large, and the provider's counts by what share they are too many."""
        excess = request.prompt_tokens * (1 - limit / max(used, 1))
        return trim(request.entries, lambda block: sizes.tokens([block], sizes.size(block)), excess, files_first=False)

    def _scaling(self, error: ModelError, request: Request) -> list[Omission]:
        told = _PIXELS.search(error.text)
        side = error.details.get("max_side_length_pixels") or (told and int(told[1]))
        side = _LIGHT_SIDE if "image exceeds 5 MB" in error.text else side
        is_smaller = isinstance(side, int) and side < (largest_image_side(request.entries) or side + 1)
        has_images = any(_is_inline_image(piece.block) for piece in _files(request))
        return [Omission(self._run, Why.SCALED, max_side=side)] if is_smaller and has_images else []

    def _named_blocks(self, error: ModelError, request: Request) -> list[Omission]:
        paths = error.details.get("paths")
        places = _PATH.findall(" ".join(map(str, paths)) if isinstance(paths, list) and paths else error.text)
        named = [block for place in places for block in _blocks_at(request, *place)]
        notes = {
            (one.of_run, one.part, one.block)
            for one in request.entries
            if isinstance(one, Omission) and not one.characters
        }
        return [
            Omission(self._run, Why.THINKING)
            if piece.block["type"] in THINKING
            else piece.omission(self._run, Why.REJECTED)
            for piece in pieces_of(request.entries, lambda _: 0)
            if any(piece.block is block or piece.part.entry.content is block for block in named)
            and (piece.block["type"] in THINKING or (piece.part.entry.run, piece.part.name, piece.index) not in notes)
        ]

    def _thinking(self, said: str, request: Request) -> list[Omission]:
        is_sent = any(block["type"] in THINKING for message in request.messages for block in message["content"])
        is_meant = re.search(r"thinking`? blocks?|signature|different conversation", said, re.I)
        return [Omission(self._run, Why.THINKING)] if is_sent and is_meant else []

    def _excess_media(self, said: str, request: Request) -> list[Omission]:
        if not _TOO_MUCH_MEDIA.search(said):
            return []
        kinds = ["document"] if re.search("pdf|document_", said, re.I) else ["image", "document"]
        return trim(request.entries, lambda block: block["type"] in kinds, 1, files_first=True)

    def _guess(self, said: str, request: Request) -> bool:
        """For an error that names a kind of file but no place: try without the files that it may mean."""
        if not (is_meant := next((is_meant for pattern, is_meant in _KINDS if pattern.search(said)), None)):
            return False
        if is_meant is not self._is_meant:
            files = [piece for piece in _files(request)[::-1] if is_meant(piece.block)]
            if len(files) > 1 and self._repeat():
                return True
            if self._is_meant and not self._add(self._guessed):  # The error is another, so the last guess was right.
                return False
            self._is_meant, self._guesses = is_meant, _sets([one.omission(self._run, Why.REJECTED) for one in files])
        self._guessed = next(self._guesses, [])
        return bool(self._guessed)


def _sets(suspects: list[Omission]) -> Iterator[list[Omission]]:
    """Sets of the suspects, smallest first, so that the first to be accepted has no innocent in it.

    Where those are too many to try, it goes on with ever more of the oldest, which expire first, or of the newest.
    """
    count, size, left = len(suspects), 1, _MOST_SETS
    while size < count and (left := left - math.comb(count, size)) >= 0:
        yield from map(list, combinations(suspects, size))
        size += 1
    for span in range(size, count, 1 + count // _MOST_SPANS):
        yield from (suspects[-span:], suspects[:span])
    yield suspects


def _files(request: Request) -> list[Piece]:
    pieces = pieces_of(request.entries, lambda _: 0)
    return [piece for piece in pieces if piece.is_file and not isinstance(piece.part.entry, Answer)]


def _is_inline_image(block: Block) -> bool:
    return (block["type"], block["source"]["type"]) == ("image", "base64")


def _blocks_at(request: Request, message: str, block: str, inner: str) -> list[object]:
    """What stands at a place in the request. For a tool's result as a whole, that is its blocks, or its text."""
    try:
        found = request.messages[int(message)]["content"][int(block)]
        if found["type"] != "tool_result":
            return [found]
        content = found["content"]
        return [content] if isinstance(content, str) else [content[int(inner)]] if inner else list(content)
    except IndexError:
        return []


def _last_count(request: Request) -> int:
    """The tokens that the API last counted for this thread, if nothing has been taken from it since."""
    for entry in reversed(request.entries):
        if isinstance(entry, Omission) or (isinstance(entry, Answer) and summary_of(entry) is not None):
            return 0
        if isinstance(entry, Answer):
            return entry.tokens
    return 0
