"""Small PNG charts, with a transparent background and colors for both light and dark themes.

A pixel is one byte, an index into PALETTE, so a chart encodes quickly, to a few kB.
"""

import io
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from taxi_assets.core import months
from taxi_assets.core.features.calendar import get_day_of_week
from taxi_assets.core.months import HOUR
from taxi_assets.core.splits import TEST, TRAIN, VAL, Extent

GRAY, BLUE = (112, 120, 138), (47, 128, 237)
GREEN, AMBER, RED, PURPLE = (22, 163, 116), (230, 159, 0), (226, 61, 61), (176, 92, 214)
SHADE_COUNT = 16
PALETTE = [
    *(
        (*GRAY, 255 * shade // (SHADE_COUNT - 1)) for shade in range(SHADE_COUNT)
    ),  # text antialiasing
    *(
        (*BLUE, 15 + 240 * shade // (SHADE_COUNT - 1)) for shade in range(SHADE_COUNT)
    ),  # pickup counts
    *((*color, 255) for color in (GREEN, AMBER, RED, PURPLE)),
]
TRANSPARENT, TEXT_COLOR, MIN_SHADE, MAX_SHADE = 0, SHADE_COUNT - 1, SHADE_COUNT, 2 * SHADE_COUNT - 1
STATUS_COLORS = {"skipped": PALETTE.index((*PURPLE, 255)), "repeated": PALETTE.index((*AMBER, 255))}
STATUS_COLORS["missing"] = PALETTE.index((*RED, 255))
SPLIT_COLORS = {
    TRAIN: MAX_SHADE,
    VAL: PALETTE.index((*AMBER, 255)),
    TEST: PALETTE.index((*GREEN, 255)),
}

WIDTH, LEFT, TOP = 560, 48, 20
CELL_WIDTH, CELL_HEIGHT = 16, 7  # the pixels of one hour's cell


def draw_hourly_heatmap(month: str, pickups: list[int], unobserved: dict[int, str]) -> bytes:
    """Draw citywide pickups, with a column for each day and a row for each hour."""
    counts = np.array(pickups)
    max_count = max(int(np.delete(counts, list(unobserved)).max(initial=0)), 1)
    cells = MIN_SHADE + np.ceil(np.minimum(counts / max_count, 1) * (SHADE_COUNT - 1)).astype(
        np.uint8
    )
    for hour, status in unobserved.items():
        cells[hour] = STATUS_COLORS[status]
    pixels = cells.reshape(-1, 24).T.repeat(CELL_HEIGHT, 0).repeat(CELL_WIDTH, 1)
    pixels[:, CELL_WIDTH - 1 :: CELL_WIDTH] = TRANSPARENT

    legend_y = TOP + 24 * CELL_HEIGHT + 10
    image = Image.new("L", (WIDTH, legend_y + 18))
    image.paste(Image.fromarray(pixels), (LEFT, TOP))
    for hour in range(0, 24, 6):
        _draw_text(image, f"{hour:02}:00", 6, TOP + hour * CELL_HEIGHT - 4)
    for day in np.flatnonzero(get_day_of_week(months.list_hours(month)[::24]) == 0).tolist():
        _draw_text(image, f"Mon {day + 1}", min(LEFT + day * CELL_WIDTH, WIDTH - 46), 2)

    x = _draw_text(image, "0", LEFT, legend_y) + 4
    for shade in range(SHADE_COUNT):
        image.paste(MIN_SHADE + shade, (x, legend_y + 3, x := x + 4, legend_y + 13))
    x = _draw_text(image, f"{max_count:,} pickups an hour", x + 4, legend_y)
    for status in sorted(set(unobserved.values())):
        image.paste(STATUS_COLORS[status], (x + 16, legend_y + 3, x + 26, legend_y + 13))
        x = _draw_text(image, status, x + 30, legend_y)
    return _encode_png(image)


def draw_split_timeline(extents: dict[str, Extent]) -> bytes:
    """Draw a bar for each split, from its first hour to its last. At least one must have rows."""
    spans = {
        split: (np.datetime64(extent.first_hour, "h"), np.datetime64(extent.last_hour, "h") + HOUR)
        for split, extent in extents.items()
        if extent.row_count
    }
    first, last = min(spans.values())[0], max(spans.values())[1]
    image = Image.new("L", (WIDTH, 22 * len(extents) + 20))
    for row, split in enumerate(extents):
        y = 22 * row
        _draw_text(image, split, 6, y)
        if split in spans:
            start, stop = (
                LEFT + int((WIDTH - LEFT - 8) * (hour - first) / (last - first))
                for hour in spans[split]
            )
            image.paste(SPLIT_COLORS[split], (start, y, max(stop, start + 2), y + 16))
        else:
            _draw_text(image, "empty", LEFT, y)
    axis_y = 22 * len(extents)
    image.paste(TEXT_COLOR, (LEFT, axis_y, WIDTH - 8, axis_y + 1))
    _draw_text(image, str(first)[:10], LEFT, axis_y + 3)
    end = str(last - HOUR)[:10]
    _draw_text(image, end, WIDTH - 8 - _render_text(end).width, axis_y + 3)
    return _encode_png(image)


def _draw_text(image: Image.Image, text: str, x: int, y: int) -> int:
    """Draw `text` at (`x`, `y`), and return the x coordinate of its end."""
    rendered = _render_text(text)
    image.paste(rendered, (x, y))
    return x + rendered.width


@lru_cache(256)
def _render_text(text: str) -> Image.Image:
    image = Image.new("L", (int(_load_font().getlength(text)) + 1, 16))
    ImageDraw.Draw(image).text((0, 0), text, TEXT_COLOR, _load_font())
    return image


@cache
def _load_font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(13)


def _encode_png(image: Image.Image) -> bytes:
    image.putpalette([channel for color in PALETTE for channel in color], "RGBA")
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()
