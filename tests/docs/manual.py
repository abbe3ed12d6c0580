"""The examples in the README and the manual."""

import re
import textwrap
from dataclasses import dataclass

from tests.support.environment import SOURCE_FOLDER

PAGES = ["README.md", *sorted(str(path.relative_to(SOURCE_FOLDER)) for path in SOURCE_FOLDER.glob("docs/**/*.md"))]
FENCE = re.compile(r"^( *)```(\S*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
# A block with no language is output or a diagram, unless a line of it begins like this.
COMMAND = re.compile(r"^(\$ |tilewright |build/|tools/|python|pip |cmake |mpirun |curl |[A-Z_]+=\S+ )", re.MULTILINE)
# A listing that is quoted from the source begins with its file's path. A line of "..." stands for what is left out.
QUOTED_FILE = re.compile(r"// ((?:src|templates)/\S+)\n")


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


@dataclass(frozen=True)
class Command:
    text: str
    shown_output: str = ""


def blocks_of(page):
    text = (SOURCE_FOLDER / page).read_text()
    for found in FENCE.finditer(text):
        body = textwrap.dedent(found[3])
        language = "quote" if QUOTED_FILE.match(body) else found[2] or ("sh" if COMMAND.search(body) else "text")
        yield Block(page, text.count("\n", 0, found.start()) + 2, language, body)


BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def blocks_in(*languages, page=None):
    return [block for block in BLOCKS if block.language in languages and page in (None, block.page)]


def commands_of(block):
    text = re.sub(r" *\\\n\s*", " ", block.text)
    if text.startswith("$ "):
        pairs = (part.partition("\n") for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:])
        return [Command(command, output) for command, _, output in pairs]
    lines = (re.sub(r"(^| +)# .*", "", line) for line in text.splitlines())
    return [Command(line) for line in lines if line]


def promised_output(block):
    """What the comments that begin with "prints" say, in order."""
    return re.findall(r"(?:#|//|/\*) prints (.*?)(?: \*/)?$", block.text, re.MULTILINE)
