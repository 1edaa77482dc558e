"""Parses YAML or JSON into values that know their lines and the text that was typed.

PyYAML only decodes and parses. Scalars are read much as in YAML 1.2, since PyYAML's 1.1 takes 1e-4
for text, `no` for false and 12:00:00 for 43200.
"""

import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from waypost import _core
from waypost._util.errors import UsageError
from waypost._util.user_warnings import warn_of_input

MAX_BYTES = 1 << 20
MAX_DEPTH = 32

_TAGS = "tag:yaml.org,2002:"
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9_]{0,200}|0x[0-9a-fA-F]{1,100})")
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)", re.ASCII)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NOT_FINITE = {".inf", "+.inf", "-.inf", ".nan"}
_NOT_FINITE_IN_JSON = {"NaN", "Infinity", "-Infinity"}
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class LocatedError(UsageError):
    """An error whose message already has the file and the line."""


@dataclass(frozen=True)
class Node:
    """A parsed value: a scalar, a list of nodes or a dict of them.

    A dict's member has its key's line. `size` and `depth` count every alias as if written out.
    """

    value: Any
    source: str
    line: int
    typed: str | None = None
    size: int = 1
    depth: int = 0
    # Whether this is the empty value that YAML gives the key "lr:0.1" when it reads {lr:0.1}.
    lacks_space: bool = False
    is_quoted: bool = False

    def error(self, message: str) -> LocatedError:
        return LocatedError(self._located(message))

    def warn(self, kind: str, message: str, subject: str) -> None:
        warn_of_input(kind, self._located(message), subject)

    def _located(self, message: str) -> str:
        return f"{self.source}, line {self.line}: {message}"

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Add a line to errors from the library: that of the first key which the message names."""
        try:
            yield
        except LocatedError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            members = self.value if isinstance(self.value, dict) else {}
            named = (members[word] for word in re.findall(r"\w+", str(error)) if word in members)
            raise next(named, self).error(str(error)) from None

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: member.plain() for key, member in self.members("A dict").items()}
        if isinstance(self.value, list):
            return [member.plain() for member in self.value]
        return self.value

    def text(self, name: str) -> str:
        if self.typed is None:
            raise self.error(f"{name} must be text. Put it in quotes.")
        return self.typed

    def number(self, name: str) -> float:
        value = _scalar(self.value) if isinstance(self.value, str) else self.value
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self.error(f"{name} must be a number such as 40, 0.5 or 1e-4, not {self}.")
        return value

    def is_flag(self) -> bool:
        return str(self.typed).lower() in _FLAGS

    def flag(self, name: str) -> bool:
        if not self.is_flag():
            raise self.error(f"{name} must be true or false, not {self}.")
        return _FLAGS[str(self.typed).lower()]

    def items(self, name: str) -> "list[Node]":
        if not isinstance(self.value, list):
            raise self.error(f"{name} must be a list, as in [a, b], not {self}.")
        return self.value

    def members(self, name: str, keys: Collection[str] | None = None) -> "dict[Any, Node]":
        if not isinstance(self.value, dict):
            raise self.error(f"{name} must be made of `key: value` pairs, not {self}.")
        for key, member in self.value.items():
            if member.lacks_space:
                raise member.error(f"{key!r} has no value. Put a space after the colon.")
            if keys is not None and key not in keys:
                raise member.error(f"{name} has no key {key!r}.{nearest(key, keys)}")
        return self.value

    def __str__(self) -> str:
        return f"{self.plain()!r:.60}"


def nearest(word: Any, names: Collection[str]) -> str:
    choices = f" Choose from: {', '.join(names)}." if names else " It takes none."
    return _core.did_you_mean(str(word), list(names)) or choices


def read_file(path: str) -> Node:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give a sweep file.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of 1 MiB. Build such a search in Python.")
    return parse(data, path)


def parse_value(words: str, source: str) -> Any:
    """Parse a value from the command line, where only quotes and brackets are syntax."""
    return parse(words, source).plain() if words[:1] in tuple("[{'\"") else _scalar(words)


def parse(contents: bytes | str, source: str) -> Node:
    """PyYAML decodes bytes as UTF-8, or as UTF-16 if they begin with a byte order mark."""
    try:
        return _Composer(_Parser(contents, source), source).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = (
            f" ({error.context} from line {mark.line + 1})" if (mark := error.context_mark) else ""
        )
        advice = (
            "Indent with spaces, not tabs."
            if "'\\t'" in str(error.problem)
            else "Check the indentation, and quote text that has any of { } [ ] : #"
        )
        raise Node(None, source, line).error(
            f"Not YAML: {error.problem}{began}. {advice}"
        ) from None
    except yaml.reader.ReaderError as error:
        assert isinstance(contents, bytes)  # Only decoding raises this.
        place = Node(None, source, contents.count(b"\n", 0, error.position) + 1)
        raise place.error("This is not UTF-8. Save the file as UTF-8.") from None


def _scalar(typed: str) -> Any:
    if (word := typed.lower()) in _WORDS:
        return _WORDS[word]
    if word in _NOT_FINITE or typed in _NOT_FINITE_IN_JSON:
        return float(word.replace(".", ""))
    if _WHOLE.fullmatch(typed):
        return int(typed.replace("_", ""), 0)
    return float(typed) if _FLOAT.fullmatch(typed) else typed


class _Parser(yaml.BaseLoader):
    """PyYAML's parser, which also takes tabs between JSON's tokens, as YAML 1.2 does."""

    def __init__(self, contents: bytes | str, source: str) -> None:
        self._source = source
        super().__init__(contents)

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        is_outside_blocks = self.flow_level > 0 or self.indent < 0
        while is_outside_blocks and self.peek() == "\t":
            self.forward()
            super().scan_to_next_token()

    def check_printable(self, data: str) -> None:
        """Refuse a control character and give its line, which PyYAML's own check does not."""
        if found := self.NON_PRINTABLE.search(data):
            place = Node(None, self._source, data.count("\n", 0, found.start()) + 1)
            raise place.error(f"Remove the control character {ord(found[0]):#04x}.")


class _Composer:
    def __init__(self, parser: Any, source: str) -> None:
        self._events: Iterator[Any] = iter(parser.get_event, None)
        self._source = source
        self._anchors: dict[str, Node] = {}

    def document(self) -> Node:
        found = Node(None, self._source, 1)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 0)).typed != "":
                if found.value is not None:
                    raise node.error("A second document begins. Give each sweep its own file.")
                found = node
        return found

    def _node(self, event: Any, depth: int) -> Node:
        place = Node(None, self._source, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise place.error(
                    f"No whole value before *{event.anchor} is marked &{event.anchor}."
                )
            node = self._anchors[event.anchor]
        elif event.tag not in (None, f"{_TAGS}str", f"{_TAGS}int", f"{_TAGS}float"):
            raise place.error(f"The tag {event.tag} is not supported. Remove it.")
        elif isinstance(event, yaml.ScalarEvent):
            # JSON escapes a character beyond U+FFFF as two halves.
            typed = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            is_text = event.tag == f"{_TAGS}str" if event.tag else event.style is not None
            if not is_text and "\u00a0" in typed:
                # YAML takes it for a letter, so it would turn a number into text or change a key.
                raise place.error("Replace the no-break space with an ordinary one, or quote it.")
            value = typed if is_text else _scalar(typed)
            value = float(value) if event.tag == f"{_TAGS}float" and type(value) is int else value
            node = replace(place, value=value, typed=typed, size=len(typed) + 1, is_quoted=is_text)
        else:
            node = self._collection(place, isinstance(event, yaml.MappingStartEvent), depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, place: Node, is_mapping: bool, depth: int) -> Node:
        children: list[Node] = []
        size, height = 1, 1
        previous = None
        while depth + height <= MAX_DEPTH:
            if isinstance(event := next(self._events), yaml.CollectionEndEvent):
                value = _paired(children) if is_mapping else children
                return replace(place, value=value, size=size, depth=height)
            child = self._node(event, depth + 1)
            if is_mapping and len(children) % 2 == 1 and _lacks_space(previous, event):
                child = replace(child, lacks_space=True)
            children.append(child)
            previous = event
            size, height = size + child.size, max(height, child.depth + 1)
            if size > MAX_BYTES:
                raise place.error("With its aliases written out, this is over the limit of 1 MiB.")
        raise place.error(f"This nests deeper than the limit of {MAX_DEPTH} levels.")


def _lacks_space(key: Any, value: Any) -> bool:
    """Whether the only colon of a pair is inside its unquoted key, as in {lr:0.1}."""
    if not isinstance(key, yaml.ScalarEvent) or key.style or ":" not in key.value:
        return False
    start, end = value.start_mark, value.end_mark
    return bool(start.index == end.index and start.buffer[start.pointer - 1] != ":")


def _paired(children: list[Node]) -> dict[Any, Node]:
    members: dict[Any, Node] = {}
    merged: dict[Any, Node] = {}
    for key, member in zip(children[::2], children[1::2], strict=True):
        name = key.text("A key")
        if name == "<<":
            for other in member.value if isinstance(member.value, list) else [member]:
                merged = other.members("What << merges") | merged
        elif key.value in members:
            raise key.error(f"{name!r} is on line {members[key.value].line} too. Keep only one.")
        else:
            members[key.value] = replace(member, line=key.line)
    return merged | members
