import re

from tests.support.project import ROOT


def snippets(page, language):
    """A page's fenced blocks in that language."""
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no {language}"
    return found
