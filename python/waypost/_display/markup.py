"""The HTML that a notebook's tables and cards are made of. The user's text stays text."""

from collections.abc import Iterable

from waypost._display import text


def escape(raw: str) -> str:
    import html

    return html.escape(text.sanitize(raw))


def table(header: list[str], rows: list[list[str]]) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return f"<table><thead>{row('th', header)}</thead><tbody>{body}</tbody></table>"


def block(parts: Iterable[str]) -> str:
    # These two classes keep MathJax from reading a "$" in the user's text as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
