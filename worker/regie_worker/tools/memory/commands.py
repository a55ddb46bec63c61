"""The API's memory tool. Its results and errors are worded as the model has learnt to expect them."""

from collections import Counter
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter

from regie import Context, Tool, ToolError
from regie.db.memories import Folder, LockedFolder
from regie.settings import HOUR
from regie.wire.memory_paths import ROOT
from regie_worker.tools.memory.files import RunMemory, check_room, checked, save

Path = Annotated[str, AfterValidator(checked)]

_LEVELS, _LINES_AROUND, _MATCHES_NAMED = 2, 2, 50


class View(BaseModel):
    command: Literal["view"]
    path: Path
    view_range: tuple[int, int] | None = None

    async def run(self, folder: Folder) -> str:
        if (text := await folder.read(self.path)) is not None:
            return self._file(text.split("\n"))
        if (sizes := await folder.sizes(self.path)) or self.path == ROOT:
            return self._directory(sizes)
        raise _missing(self.path)

    def _file(self, lines: list[str]) -> str:
        first, last = self.view_range or (1, -1)
        first, last = max(first, 1), len(lines) if last == -1 else last
        if first > min(last, len(lines)):
            raise ToolError(
                f"Invalid `view_range` parameter: {list(self.view_range or ())}. "
                f"It should be within the range [1, {len(lines)}]."
            )
        return f"Here's the content of {self.path} with line numbers:\n{_numbered(lines, first, last)}"

    def _directory(self, sizes: dict[str, int]) -> str:
        entries = Counter({self.path: sum(sizes.values())})
        for file, size in sizes.items():
            names = file.removeprefix(f"{self.path}/").split("/")
            for depth, name in enumerate(names[:_LEVELS], 1):
                if name.startswith("."):
                    break
                entries["/".join([self.path, *names[:depth]]) + ("/" if depth < len(names) else "")] += size
        heading = f"Here're the files and directories up to 2 levels deep in {self.path}, excluding hidden items:"
        return "\n".join([heading, *(f"{_readable(size)}\t{path}" for path, size in entries.items())])


class Create(BaseModel):
    command: Literal["create"]
    path: Path
    file_text: str

    async def run(self, folder: LockedFolder) -> str:
        if self.path in await folder.sizes(self.path):
            raise ToolError(f"File {self.path} already exists")
        await save(folder, self.path, self.file_text)
        return f"File created successfully at: {self.path}"


class Replace(BaseModel):
    command: Literal["str_replace"]
    path: Path
    old_str: str = Field(min_length=1)
    new_str: str = ""

    async def run(self, folder: LockedFolder) -> str:
        text, old = await _text(folder, self.path), self.old_str
        places = (place for place in range(len(text)) if text.startswith(old, place))
        lines = [text.count("\n", 0, place) + 1 for place in islice(places, _MATCHES_NAMED)]
        if not lines:
            raise ToolError(f"No replacement was performed, old_str `{old}` did not appear verbatim in {self.path}.")
        if len(lines) > 1:
            raise ToolError(
                f"No replacement was performed. Multiple occurrences of old_str `{old}` in lines: "
                f"{', '.join(map(str, lines))}. Please ensure it is unique"
            )
        await save(folder, self.path, text := text.replace(old, self.new_str))
        shown = _numbered(text.split("\n"), max(lines[0] - _LINES_AROUND, 1), lines[0] + _LINES_AROUND)
        return f"The memory file has been edited. Here is the snippet showing the change (with line numbers):\n{shown}"


class Insert(BaseModel):
    command: Literal["insert"]
    path: Path
    insert_line: int
    insert_text: str

    async def run(self, folder: LockedFolder) -> str:
        text = await _text(folder, self.path)
        lines = text.removesuffix("\n").split("\n") if text else []
        if not 0 <= self.insert_line <= len(lines):
            raise ToolError(
                f"Invalid `insert_line` parameter: {self.insert_line}. It should be within the range [0, {len(lines)}]."
            )
        lines.insert(self.insert_line, self.insert_text.removesuffix("\n"))
        await save(folder, self.path, "\n".join(lines) + "\n")
        return f"The file {self.path} has been edited."


class Delete(BaseModel):
    command: Literal["delete"]
    path: Path

    async def run(self, folder: LockedFolder) -> str:
        if self.path == ROOT:
            raise ToolError(f"Cannot delete the {ROOT} directory itself")
        if not await folder.delete(self.path):
            raise ToolError(f"The path {self.path} does not exist")
        return f"Successfully deleted {self.path}"


class Rename(BaseModel):
    command: Literal["rename"]
    old_path: Path
    new_path: Path

    async def run(self, folder: LockedFolder) -> str:
        old, new = self.old_path, self.new_path
        if old == ROOT or new.startswith(f"{old}/"):
            raise ToolError(f"Cannot move {old} into itself")
        if not (moved := await folder.sizes(old)):
            raise ToolError(f"The path {old} does not exist")
        if await folder.sizes(new):
            raise ToolError(f"The destination {new} already exists")
        check_room(new, await folder.sizes())
        for file in moved:
            await folder.move(file, checked(new + file.removeprefix(old)))
        return f"Successfully renamed {old} to {new}"


Command = View | Create | Replace | Insert | Delete | Rename
_COMMAND: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="command")])


async def _obey(command: Command, memory: RunMemory) -> str:
    return await (memory.look(command.run) if isinstance(command, View) else memory.edit(command.run))


def _bind(input: dict[str, Any], context: Context) -> dict[str, Any]:
    return {"command": _COMMAND.validate_python(input), "memory": context.memory}


MEMORY = Tool(
    _obey,
    "memory",
    "",
    {"type": "object", "properties": {"view_range": {"type": "array"}}},  # Only what a model may write as a string.
    _bind,
    timeout=24 * HOUR,  # It waits for the database for as long as its run may last.
    api_type="memory_20250818",
)


async def _text(folder: Folder, path: str) -> str:
    if (text := await folder.read(path)) is None:
        raise _missing(path)
    return text


def _missing(path: str) -> ToolError:
    return ToolError(f"The path {path} does not exist. Please provide a valid path.")


def _numbered(lines: list[str], first: int, last: int) -> str:
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines[first - 1 : last], first))


def _readable(size: int) -> str:
    return f"{size}B" if size < 2**10 else f"{size / 2**10:.1f}K" if size < 2**20 else f"{size / 2**20:.1f}M"
