"""Writes docs/settings.md from regie/settings.py: `python -m tests.support.settings_page`."""

from regie.settings import Settings
from tests.support.project import ROOT

PAGE = ROOT / "docs" / "settings.md"
MARK = "<!-- Generated from shared/regie/settings.py by `python -m tests.support.settings_page`. -->\n"


def row(name, field):
    default = field.get_default(call_default_factory=True)
    shown = "" if default in (None, [], {}) else f"`{str(default).lower()}`"
    return f"| `REGIE_{name.upper()}` | {shown} | {' '.join(field.description.split())} |\n"


def page():
    """The page as it is, down to the mark, and then the table."""
    rows = "".join(row(name, field) for name, field in Settings.model_fields.items())
    return f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n| Setting | Default | Meaning |\n|---|---|---|\n{rows}"


if __name__ == "__main__":
    PAGE.write_text(page())
