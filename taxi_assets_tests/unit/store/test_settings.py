import pytest

from taxi_assets.errors import TaxiError
from taxi_assets.store import settings


@pytest.mark.parametrize(
    ("line", "message_pattern"),
    [
        ("val_dayz = 3", "Unknown setting 'val_dayz'"),
        ("val_days = 0", "val_days must be an integer, 1 or more, got 0"),
        ("val_days = true", "val_days must be"),
        ('test_days = "7"', "test_days must be"),
        ("val_days = 21", "at most 27, got 7 . 21"),
        ("horizon_hours = 169", "horizon_hours must be an integer from 1 to 168"),
        ("train_months = 0", "train_months must be"),
        ('label = "fare"', "label must be"),
        ('features = "all"', "features must be"),
        ('service = "fhv"', "no pickup zone"),
        ("source = 3", "source must be"),
        ("service = green", "line 1"),
    ],
)
def test_invalid_setting_error_names_file_and_key(line, message_pattern):
    with pytest.raises(TaxiError, match=f"^settings.toml: .*{message_pattern}"):
        settings.parse_settings(f"{line}\n".encode(), "settings.toml")


def test_settings_with_bom_and_crlf_are_parsed():
    assert settings.parse_settings(b"\xef\xbb\xbfval_days = 3\r\n", "").val_days == 3


def test_update_preserves_comments_and_escapes_values():
    directory = 'C:\\trips "new"\nval_days = 9'
    content = settings.update_settings_file(b"# comment\nval_days = 3\n", {"source": directory})
    assert content.startswith(b"# comment\n")
    assert settings.parse_settings(content, "") == settings.Settings(source=directory, val_days=3)
