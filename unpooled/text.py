"""Others' text stays text, in a terminal, a page or a spreadsheet."""

import json
import re

# A leading apostrophe keeps a spreadsheet from running a CSV cell as a formula.
DEFUSING = r"^([-=+@\t\r])", r"'\1"


def printable(text: str) -> str:
    """Spells out the characters that would steer a terminal, or hide or reorder text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def spreadsheet_text(text: str) -> str:
    return re.sub(*DEFUSING, text)
