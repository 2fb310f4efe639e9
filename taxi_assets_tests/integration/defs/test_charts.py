"""The charts are measured from their pixels, without the module's constants."""

import io

import numpy as np
import pytest
from PIL import Image

from taxi_assets.core.splits import Extent
from taxi_assets.defs import charts


def decode_png(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGBA")).astype(int)


def draw_march(pickups=(), unobserved=None):
    """Draw a month that has its peak in the first hour, and `pickups` by day and hour."""
    counts = [900] + [0] * 743
    for (day, hour), count in dict(pickups).items():
        counts[(day - 1) * 24 + hour] = count
    return decode_png(charts.draw_hourly_heatmap("2024-03", counts, unobserved or {}))


def find_cell(day, hour):
    """Return the row and column of the center of the pixels that this hour's count changes."""
    is_changed = (draw_march({(day, hour): 900}) != draw_march()).any(axis=2)
    return tuple(np.median(np.argwhere(is_changed), axis=0).astype(int))


def list_opaque_colors(image):
    return {tuple(pixel[:3]) for pixel in image.reshape(-1, 4) if pixel[3] == 255}


def is_gray(color):
    return max(color) - min(color) < 40


def test_heatmap_has_evenly_spaced_days_across_and_hours_down():
    (y, x), (next_y, next_x), (far_y, far_x) = find_cell(2, 1), find_cell(3, 2), find_cell(31, 23)
    assert next_x > x
    assert next_y > y
    assert (far_x - x, far_y - y) == (29 * (next_x - x), 22 * (next_y - y))


def test_heatmap_opacity_is_proportional_to_count():
    cell = find_cell(5, 18)
    zero, half, peak = (draw_march({(5, 18): count})[cell][3] for count in (0, 450, 900))
    assert (zero < 20, half, peak) == (True, pytest.approx(128, abs=20), 255)
    assert draw_march()[0, 0, 3] == 0


def test_heatmap_gives_each_status_its_own_color():
    cell = find_cell(10, 2)
    images = [draw_march(unobserved={9 * 24 + 2: s}) for s in ("skipped", "repeated", "missing")]
    assert len({tuple(image[cell][:3]) for image in (*images, draw_march())}) == 4


def test_heatmap_draws_month_with_every_hour_missing():
    cell, statuses = find_cell(10, 2), dict.fromkeys(range(744), "missing")
    image = decode_png(charts.draw_hourly_heatmap("2024-03", [0] * 744, statuses))
    assert tuple(image[cell]) == tuple(draw_march(unobserved={9 * 24 + 2: "missing"})[cell])


def test_timeline_bar_lengths_are_proportional_to_splits():
    extents = {
        "train": Extent(),
        "val": Extent(1, "2024-01-20 00:00", "2024-01-24 23:00"),
        "test": Extent(1, "2024-01-25 00:00", "2024-01-31 23:00"),
    }
    image = decode_png(charts.draw_split_timeline(extents))
    val, test = sorted(
        np.flatnonzero((image == (*color, 255)).all(axis=2).any(axis=0)).tolist()
        for color in list_opaque_colors(image)
        if not is_gray(color)
    )
    assert val[-1] + 1 == test[0]
    assert len(val) / len(test) == pytest.approx(5 / 7, abs=0.01)


@pytest.mark.parametrize("background", [(255, 255, 255), (3, 6, 21)], ids=["light", "dark"])
def test_text_has_contrast_in_both_themes(background):
    def compute_luminance(color):  # as WCAG defines it
        value = np.array(color) / 255
        linear = np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)
        return linear @ (0.2126, 0.7152, 0.0722)

    [text_color] = filter(is_gray, list_opaque_colors(draw_march()))
    darker, lighter = sorted(map(compute_luminance, (text_color, background)))
    assert (lighter + 0.05) / (darker + 0.05) > 4.3
