"""Text that is safe to write to a terminal."""

import unicodedata


def printable(text: object) -> str:
    """Text from users or the model, with nothing left in it that a terminal would obey."""
    return "".join(c if _is_harmless(c) else repr(c)[1:-1] for c in str(text))


def _is_harmless(character: str) -> bool:
    return character.isprintable() or character in "\n\t\u200c\u200d" or unicodedata.category(character) == "Zs"
