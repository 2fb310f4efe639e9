"""Escaping of untrusted text, such as file names, zone names and error messages."""

import html
import re


def escape_control_characters(text: str) -> str:
    """Replace non-printable characters with escape sequences, for terminals and logs."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_markdown(text: str) -> str:
    """Escape `text` so that Markdown renders it literally."""
    return re.sub(r"\S+", _escape_markdown_word, escape_control_characters(text))


def _escape_markdown_word(match: re.Match[str]) -> str:
    word = match[0]
    # Outside a code span, escaping does not stop autolinks or :emoji: shortcodes.
    if re.search(r"(?i)://|www\.|@|:[-+\w]*[a-z][-+\w]*:", word):
        fence = "`" * (word.count("`") + 1)
        return f"{fence} {word} {fence}"
    # An underscore inside a word is not markup, so column names stay unescaped.
    return re.sub(r"[\\`*\[\]<>&~|#$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", word)


def escape_slack(text: str) -> str:
    """Escape control characters and Slack's reserved characters: &, < and >."""
    return html.escape(escape_control_characters(text), quote=False)
