import pytest

from taxi_assets.core import escaping


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lag_1h at 14:00:00 (zone 7)", "lag_1h at 14:00:00 (zone 7)"),
        ("*a* _b_ [c](d) <e>", r"\*a\* \_b\_ \[c\](d) \<e\>"),
        ("see www.a.invalid or a@b.invalid", "see ` www.a.invalid ` or ` a@b.invalid `"),
        ("`http://a.invalid`", "``` `http://a.invalid` ```"),
        ("a\n# b", r"a\\n\# b"),
    ],
)
def test_escape_markdown_neutralizes_markup_and_links(text, expected):
    assert escaping.escape_markdown(text) == expected


def test_escape_control_characters_keeps_accented_letters():
    assert escaping.escape_control_characters("Café\x1b[2J\r\u202e") == r"Café\x1b[2J\r\u202e"


def test_escape_slack_escapes_only_reserved_characters():
    assert escaping.escape_slack("<!here> & 'a' \"b\"\n") == "&lt;!here&gt; &amp; 'a' \"b\"\\n"
