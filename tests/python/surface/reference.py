"""Writes docs/api.md, below its introduction, from the signatures and docstrings."""

import itertools
import re

from surface import ROOT, cpp_api, python_api

PAGE = ROOT / "docs/api.md"
_MARK = "<!-- The rest is written by tests/python/update_surface.py. -->\n"

# A module that is not here is covered by the nearest one above it.
_TOPICS = {
    "waypost": ["checkpoints", "manager", "experiments"],
    "waypost.elastic": ["elastic"],
    "waypost.air": ["from-ray", "as-ray"],
    "waypost.train": ["as-ray"],
    "waypost.tune": ["searching", "resuming", "trials", "elastic"],
    "waypost.tune.execution": ["extending"],
    "waypost.tune.executors": ["clusters"],
    "waypost.tune.experiment": ["extending"],
    "waypost.tune.integration": ["frameworks"],
    "waypost.tune.logger": ["extending"],
    "waypost.tune.schedulers": ["schedulers", "elastic"],
    "waypost.tune.search": ["samplers", "extending"],
    "waypost.tune.stopper": ["extending"],
}
_PLAIN_TYPE = re.compile(r"[\w\[\], |]+")


def page():
    introduction = PAGE.read_text().partition(_MARK)[0]
    return introduction + _MARK + "\n".join([*_python(), *_other_paths(), *_cpp()]) + "\n"


def _python():
    for module, names in python_api.modules().items():
        if own := [name for name in names if not name.same_as]:
            yield from ["", f"## `{module.path}`", "", f"{_summary(module)} {_links(module)}", ""]
            for name in sorted(own, key=lambda name: name.definition.is_class):
                yield from _entries(name, "")


def _links(module):
    while module.path not in _TOPICS:
        module = module.parent
    return f"See {', '.join(f'[{topic}]({topic}.md)' for topic in _TOPICS[module.path])}."


def _entries(name, indent):
    it, short = name.definition, name.path.rpartition(".")[2]
    text = f"{short} = {name.constant}" if name.constant else short + (name.signature or "")
    if it.is_function and _is_worth_showing(str(it.returns)):
        text += f" -> {it.returns}"
    notes = [_summary(it)]
    if {"classmethod", "staticmethod"} & it.labels:
        text = f"{it.parent.name}.{text}"
    if it.is_class and (bases := python_api.public_bases(it)):
        notes.append(f"Derives from {_listed(bases)}.")
    members = [each for each in name.members if _is_new(each, it)]
    bare = [
        each for each in members if each.definition.is_attribute and not each.definition.docstring
    ]
    arguments = re.findall(r"\w+", name.signature or "")
    if shown := [each.definition.name for each in bare if each.definition.name not in arguments]:
        notes.append(f"It has {_listed(shown)}.")
    code = f"**`{text}`**" if it.is_class else f"`{text}`"
    yield f"{indent}- {code}" + (f": {words}" if (words := " ".join(filter(None, notes))) else "")
    for member in sorted(members, key=lambda each: each.definition.lineno):
        if member not in bare:
            yield from _entries(member, indent + "  ")


def _is_new(member, kind):
    """Not if a public base describes it, nor if it only makes an operator work."""
    name, public = member.path.rpartition(".")[2], python_api.public_bases(kind)
    inherited = any(name in base.all_members for base in kind.mro() if base.name in public)
    return not inherited and (name == "__call__" or not name.startswith("_"))


def _is_worth_showing(annotation):
    is_private = re.search(r"\b(_\w+|Runnable|PrivateCopy)", annotation)
    return (
        annotation not in ("None", "Any") and _PLAIN_TYPE.fullmatch(annotation) and not is_private
    )


def _summary(definition):
    text = definition.docstring.value if definition.docstring else ""
    words = " ".join(text.partition("\n\n")[0].split())
    return re.sub(r"`[^`]*`|<", lambda found: "\\<" if found[0] == "<" else found[0], words)


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _other_paths():
    yield from ["", "## Other paths", "", "These are the same objects as above.", ""]
    yield from ["| Module | Names |", "|---|---|"]
    for module, names in python_api.modules().items():
        if same := [_other_name(name) for name in names if name.same_as]:
            yield f"| `{module.path}` | {', '.join(same)} |"


def _other_name(name):
    own, described = (path.rpartition(".")[2] for path in (name.path, name.same_as))
    return f"`{own}`" if own == described else f"`{own}` (`{described}`)"


def _cpp():
    yield from ["", "## C++", "", "All is in `namespace waypost`. See [C++](any-language.md#c)."]
    for header, group in itertools.groupby(cpp_api.declarations(), lambda each: each.header):
        yield from ["", f"### `{header}`", ""]
        for each in group:
            if not each.text.endswith("= delete"):
                code = f"  - `{each.text}`" if each.owner else f"- **`{each.text}`**"
                yield code + (f": {each.comment}" if each.comment else "")
