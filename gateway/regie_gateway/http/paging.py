"""The query parameters of listings."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from regie.db.cursors import CURSOR

PageSize = Annotated[int, Field(ge=1, le=200)]
PageCursor = Annotated[str, Field(pattern=CURSOR, description="The `next_cursor` of the page before.")]
NumberCursor = Annotated[str, Field(pattern=r"^[0-9]{1,16}$", description="The `next_cursor` of the page before.")]


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid")  # A misspelt filter would list everything.

    limit: PageSize = 20
    cursor: PageCursor | None = None
