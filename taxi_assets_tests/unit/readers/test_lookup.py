import pytest

from taxi_assets.core.zones import Zone
from taxi_assets.errors import InvalidFileError
from taxi_assets.readers.lookup import read_lookup

LOOKUP = """LocationID,Borough,Zone
2,North,"Café, Old Town"
1,South,Harbour
264,Unknown,NV
265,N/A,Outside
266,,Nowhere
"""
ZONES = [Zone(1, "Harbour", "South"), Zone(2, "Café, Old Town", "North")]


@pytest.mark.parametrize(
    "content",
    [
        LOOKUP.encode(),
        LOOKUP.encode("utf-8-sig"),
        LOOKUP.encode("utf-16"),
        LOOKUP.replace("\n", "\r\n").encode("cp1252"),
        LOOKUP.replace("\n", "\r").encode(),
        LOOKUP.replace(",", ";").replace("é;", "é,").encode(),
        LOOKUP.replace("\n", ",\n,,,\n\n").encode(),
        LOOKUP.replace("LocationID", "location id").replace("\n1,", "\n1.0, ").encode(),
        LOOKUP.replace("Old Town", "Old\nTown").encode(),
        f"Zones by LocationID, 2024\n\n{LOOKUP}".encode(),
    ],
)
def test_read_lookup_accepts_every_dialect(content):
    assert read_lookup(content) == ZONES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("<html>Not found</html>", "contains an HTML page"),
        ("LocationID,Zone\n1,Harbour", "lacks the column Borough"),
        ("LocationID,Borough\n264,Unknown", "no zone with a known borough"),
        (f"{LOOKUP}x,North,Hill", "invalid LocationID 'x' on line 7"),
        (f"{LOOKUP}0,North,Hill", "ID 0 on line 7"),
        (f"{LOOKUP}1000001,North,Hill", "expected 1 to 1,000,000"),
        (f"{LOOKUP}1,North,Hill", "repeats LocationID 1. Replace"),
        (f"{LOOKUP}1,South,Harbour", "repeats LocationID 1. Replace"),
        (
            f"{LOOKUP}2,N,A\n4,N,B\n4,N,B\n9,N,C",
            "repeats LocationID 2 and 4, and lacks 3 and 5 to 8",
        ),
        (f"{LOOKUP}3", "line 7"),
        (f"{LOOKUP}3,North,Hill,Top", "fields on line 7: expected 3, got 4"),
        (f'{LOOKUP}3,North,"Hill\n4,North,Dale\n', "quotation mark on line 7"),
        (f'{LOOKUP}3,North,"Hill\n4,North,Dale"\n', "quotation mark on line 7"),
        ("LocationID,Borough\n" + "".join(f"{n + 1},North\n" for n in range(2001)), "2,001 zones"),
    ],
    ids=lambda value: value[-25:],
)
def test_read_lookup_rejects_invalid_file_with_cause(text, cause):
    with pytest.raises(InvalidFileError, match=cause):
        read_lookup(text.encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_windows_1252_letter_is_decoded(encoding):
    letters = bytes([0x80, 0x92, 0x96, 0x9C, *range(0xBF, 0x100)]).decode("cp1252")
    for name in (form.format(letter) for letter in letters for form in ("{}", "A{}b", "Caf{}")):
        content = f"LocationID,Borough,Zone\n1,North,{name}\n".encode(encoding)
        assert read_lookup(content) == [Zone(1, name, "North")]


@pytest.mark.parametrize("path", ["green/taxi_zone_lookup.csv", "samples/taxi_zone_lookup_old.csv"])
def test_real_lookups_have_263_zones(real_data, path):
    assert [zone.id for zone in read_lookup((real_data / path).read_bytes())] == [*range(1, 264)]
