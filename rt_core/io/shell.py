"""Commands that are printed for the user to paste."""

import shlex
import subprocess
import sys


def shell_words(*words: object) -> str:
    """The words, quoted where this platform's shell needs it."""
    texts = [str(word) for word in words]
    return subprocess.list2cmdline(texts) if sys.platform == "win32" else shlex.join(texts)
