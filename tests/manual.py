"""Reads and runs the examples of a page of the manual."""

import re
import shlex
import sys
from pathlib import Path


def blocks_of(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def command_lines(text):
    lines = (line.removeprefix("$ ") for line in text.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True) for line in lines if line.startswith(("lccf ", "make "))]


def run_examples(page, lccf):
    """In the current folder, which must be on `sys.path`."""
    names = {}
    for language, text in blocks_of(page, "bash", "python", "yaml", "sh"):
        if file := re.match(r"# file: (\S+)", text):
            Path(file[1]).write_text(text)
            # Another page may have had a module of this name.
            sys.modules.pop(Path(file[1]).stem, None)
        elif language == "python":
            exec(text, names)
        elif language == "bash":
            assert len(command_lines(text)) == len(text.replace("\\\n", "").strip().splitlines())
            for _, *arguments in command_lines(text):
                outcome = lccf(*arguments)
                assert outcome.status == 0, f"{arguments}\n{outcome.err}"
