"""The declarations in include/waypost, which are few and plain enough to be read by line."""

import re
from dataclasses import dataclass

from surface import ROOT

_TYPE = re.compile(r"(?:enum class|class|struct) (?:WAYPOST_EXPORT )?(\w+)")


@dataclass
class Declaration:
    header: str
    owner: str  # The type that it is a member of, if any.
    text: str
    comment: str

    @property
    def name(self):
        if opened := _TYPE.match(self.text):
            return opened[1]
        return re.search(r"(operator=|~?\w+)(\(| =|$)", self.text)[1]


def declarations():
    for path in sorted((ROOT / "include/waypost").glob("*.h")):
        yield from _declarations_in(f"waypost/{path.name}", path.read_text())


def lines():
    """The order of a struct's fields counts, and so does that of an enum's values."""
    fields = {}
    for each in declarations():
        line = f"{each.header}: {f'{each.owner}: ' if each.owner else ''}{each.text}"
        if each.owner and "(" not in each.text:
            fields[each.owner] = fields.get(each.owner, 0) + 1
            line += f", in position {fields[each.owner]}"
        yield line


def _declarations_in(header, source):
    owner, is_public, code, comments = "", True, "", []
    for line in source.splitlines():
        part, _, comment = (each.strip() for each in line.partition("//"))
        if part.startswith(("#", "namespace", "}")):
            owner, is_public = "", True
        elif part in ("public:", "private:"):
            is_public = part == "public:"
        elif is_public:
            code, comments = f"{code} {part}".strip(), [*comments, comment]
            if code.endswith((";", "{", "}", ",")) and code.count("(") == code.count(")"):
                text = re.sub(r"(?<=\)) : .*|(?<!=) \{.*|[;,]$|WAYPOST_EXPORT ", "", code)
                yield Declaration(header, owner, text, " ".join(filter(None, comments)))
                owner = opened[1] if (opened := _TYPE.match(text)) else owner
                code, comments = "", []
