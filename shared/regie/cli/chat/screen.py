"""What the chat shows. It all goes through `prose` or `plain`, so that no text of others can drive the terminal."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segment
from rich.spinner import Spinner
from rich.text import Text

from regie.cli.terminal import printable
from regie.wire import events
from regie.wire.views import MessageView

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_BRIEF = 200
_STOPS = {
    "cancelled": "Stopped.",
    "abandoned": "Stopped.",
    "max_tokens": "The model stopped at its max_tokens.",
    "max_turns": "The agent has used all of its max_turns.",
    "model_context_window_exceeded": "The model stopped at the end of its context window.",
}


class Inert:
    """Escapes what was rendered, since Markdown decodes entities and links into characters of any kind."""

    def __init__(self, inner: RenderableType) -> None:
        self._inner = inner

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for segment in console.render(self._inner, options):
            yield Segment(printable(segment.text), segment.style)


def prose(text: str) -> Inert:
    markdown = Markdown("", hyperlinks=False)
    markdown.parsed = _PARSER.parse(printable(text.replace("\r\n", "\n")))  # rich would drop whatever looks like HTML.
    return Inert(markdown)


def plain(text: str, style: str = "dim") -> Text:
    return Text(printable(text), style)


def brief(value: object) -> str:
    line = " ".join((value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split())
    return line if len(line) <= _BRIEF else f"{line[:_BRIEF]}…"


class Screen:
    """A turn's text stays a draft until the turn is over: a `reset` could not take it back from the scrollback."""

    def __init__(self) -> None:
        self.console = Console(markup=False, emoji=False, highlight=False)
        self._text = self._thinking = self._status = ""
        self._sources: list[str] = []
        self._turn_is_shown = False
        """A server tool is reported in mid-turn, with the text before it."""
        self._typed: Callable[[], str] = str
        self._spinner = Spinner("dots", style="dim")

    def note(self, text: str, style: str = "dim") -> None:
        self.console.print(plain(text, style))

    def recall(self, message: MessageView) -> None:
        if message.role == "user":
            self.note(f"\n> {message.text}", "bold")
        else:
            self.console.print(prose(message.text))
        files = [msgspec.convert(block, events.FileMade) for block in message.content if block["type"] == "file"]
        for event in (*message.omitted, *files):
            self._report(event)

    @contextmanager
    def drafting(self, typed: Callable[[], str]) -> Iterator[None]:
        """`typed` gives the line that the user is typing meanwhile."""
        self._status, self._typed = "", typed
        try:
            with Live(self, console=self.console, transient=True, refresh_per_second=10):
                yield
        finally:
            self._commit()

    def show(self, event: events.Event) -> None:
        self._status = ""
        match event:
            case events.Text(text):
                self._text += text
            case events.Thinking(text):
                self._thinking += text
            case events.Citation(citation=source):
                self._sources.append(brief(source.get("url") or source.get("document_title") or event.text))
            case events.Reset():
                self._text, self._thinking, self._sources = "", "", []
                if self._turn_is_shown:
                    self.note("Disregard that: the model's call failed.", "yellow")
            case events.Queued(position, reason):
                self._status = f"Queued, at place {position} ({reason})"
            case events.Progress(characters=int(characters)):
                self._status = f"{characters} characters written"
            case events.Progress(message=str(message), data={"agent": _, "run_id": _, **more}) if "turn" not in more:
                self.note(f"  ↳ {brief(message)}")
            case events.Progress():
                self._status = f"{event.name}: {brief(event.message or event.data or '')}"
            case events.Omitted():  # It is no part of the draft, and no reset takes it back.
                self._report(event)
            case events.Usage():  # It can come just before a reset.
                pass
            case _:
                self._commit()
                self._report(event)
                self._turn_is_shown = not isinstance(event, events.Turn)

    def _report(self, event: events.Event) -> None:
        match event:
            case events.ToolUse():
                self.note(f"→ {event.name} {brief(event.input)}", "cyan")
            case events.ToolResult():
                outcome = "denied" if event.denied else "failed" if event.is_error else "done"
                content = f": {brief(event.content)}" if event.content else ""
                self.note(f"← {event.name} {outcome}{content}", "red" if event.is_error else "dim")
            case events.Steer(blocked=str(why)):
                self.note(f"A message was blocked: {why}", "red")
            case events.Steer(text):
                self.note(f"Steered: {brief(text)}", "yellow")
            case events.Result(output):
                self.note(json.dumps(output, indent=2, ensure_ascii=False), "none")
            case events.FileMade():
                self.note(f"File: {brief(event.name)}, {event.size:,} bytes, at /v1/files/{event.id}/content", "cyan")
            case events.Omitted():
                self.note(f"{event.message} ({event.reason})", "yellow")
            case events.Error():
                self.note(f"{event.message} ({event.reason})", "red")
            case events.Done(stop_reason=reason) if reason in _STOPS:
                self.note(_STOPS[reason], "yellow")

    def _draft(self) -> Group:
        thinking = [plain(self._thinking, "dim italic")] if self._thinking.strip() else []
        sources = [plain(f"Source: {source}") for source in dict.fromkeys(self._sources)]
        return Group(*thinking, *([prose(self._text)] if self._text.strip() else []), *sources)

    def _commit(self) -> None:
        draft = self._draft()
        self._text, self._thinking, self._sources = "", "", []
        if draft.renderables:
            self.console.print(draft)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """As much of the draft's end as fits in the window, above a spinner and the end of what is typed."""
        room = max(console.height - 4, 1)
        for line in console.render_lines(self._draft(), options.update(height=None), pad=False)[-room:]:
            yield from (*line, Segment.line())
        self._spinner.update(text=plain(self._status or " "))
        yield self._spinner
        if typed := self._typed():
            yield plain(f"» {typed[-(console.width // 2 - 2) :]}".replace("\n", " "), "bold")
