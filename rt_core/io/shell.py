"""Commands that are printed for the user to paste."""

import re
import shlex
import sys


def shell_words(*words: object) -> str:
    """The words, quoted where this platform's shell needs it."""
    texts = [str(word) for word in words]
    return " ".join(map(_for_windows, texts)) if sys.platform == "win32" else shlex.join(texts)


def _for_windows(word: str) -> str:
    """Both Windows shells take double quotes. But in those PowerShell acts on $ and `, so these get its single ones."""
    if re.fullmatch(r"[\w.:=/\\-]+", word):
        return word
    return "'{}'".format(word.replace("'", "''")) if re.search("[$`]", word) else f'"{word}"'
