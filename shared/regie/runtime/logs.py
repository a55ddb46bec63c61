"""Logging: JSON lines, or readable ones, that carry no text of users or the model by default."""

import logging
import sys
import traceback

import msgspec
import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from regie.settings import Settings
from regie.wire import jsontext


def configure(settings: Settings) -> None:
    def describe_error(_: WrappedLogger, __: str, line: EventDict) -> EventDict:
        if not settings.log_error_text:
            line.pop("error_text", None)
        info = line.pop("exc_info", None)
        error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
        if error is not None:
            line["exception"] = _trace(error, with_text=settings.log_error_text)
            if not settings.log_error_text:
                line["event"] = _without_quote(str(line["event"]), error)
        return line

    steps: list[Processor] = [structlog.contextvars.merge_contextvars, structlog.processors.add_log_level]
    if settings.log_format == "json":
        steps += [describe_error, structlog.processors.TimeStamper("iso"), _render_json]
    else:
        readable = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True, pad_event_to=20)
        steps += [describe_error, structlog.processors.TimeStamper("%H:%M:%S", utc=False), readable]
    structlog.configure(
        steps,
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Libraries are heard from warnings up: below that they quote URLs and request bodies.
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *steps]
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)


def _render_json(_: WrappedLogger, __: str, line: EventDict) -> str:
    mended = {name: jsontext.mend(value) if isinstance(value, str) else value for name, value in line.items()}
    return msgspec.json.encode(mended, enc_hook=repr).decode()


def _without_quote(message: str, error: BaseException) -> str:
    """Libraries such as asyncio and arq repeat an exception's text in their own message."""
    unquoted = message.replace(repr(error), "…").replace(str(error) or "…", "…")
    return unquoted.partition("\n")[0]  # asyncio's later lines hold a shortened form of it.


def _trace(error: BaseException, *, with_text: bool) -> str:
    if with_text:
        lines = "".join(traceback.format_exception(error)).split("\n")
        return "\n".join(line if line.isprintable() else repr(line) for line in lines).rstrip()
    frames = traceback.walk_tb(error.__traceback__)
    places = [f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}' for frame, line in frames]
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [error.__cause__])
    return "\n".join([*(_trace(cause, with_text=False) for cause in inner), *places, type(error).__name__])
