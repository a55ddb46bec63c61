"""A researcher that sends five scouts out at once, each a run of its own. Its library is made-up sample data.

regie dev examples/researcher.py
regie chat        # then: Scout the library on solar
"""

from pydantic import BaseModel, Field

from regie import Agent, ToolError, tool

LIBRARY = {
    "solar": "Sample Island's roofs could supply 40% of its power, nearly all of it from April to September.",
    "wind": "Two turbines on the north cape could supply 55%, most of it in winter.",
    "tidal": "The strait's current could supply 20%, at hours that are known years ahead.",
    "storage": "The old quarry could hold three days of demand as pumped water.",
    "demand": "Demand peaks on winter evenings, at twice the summer's level.",
}


@tool(idempotent=True)
def search_library(topic: str) -> str:
    """What the library has on a topic."""
    if not (found := [text for subject, text in LIBRARY.items() if subject in topic.lower()]):
        raise ToolError(f"There is nothing on that. The library covers {', '.join(LIBRARY)}.")
    return "\n".join(found)


class Finding(BaseModel):
    claim: str = Field(description="The answer, in one sentence.")
    source: str = Field(description="The library's topic that supports it.")


scout = Agent(
    "scout",
    description="Answers one narrow question from the library.",
    system="Search the library, and report only what it says.",
    tools=[search_library],
    output=Finding,
    max_turns=4,
    public=False,
)

researcher = Agent(
    "researcher",
    description="Researches how a sample island could power itself.",
    system=(
        "Split the question into five narrow ones, and call a scout for each, all in one turn. "
        "Then answer from their findings, and name the sources."
    ),
    tools=[scout.as_tool(show_result=True)],
    max_cost_usd=5,  # For the scouts too.
)
