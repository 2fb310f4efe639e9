"""Takes the screenshots of the synthetic demo. Run `python -m docs.images.make`."""

import io
import tempfile
from pathlib import Path

from PIL import Image

from taxi_assets_tests.support import roots
from taxi_assets_tests.support.ui import Server, browse


def save_screenshot(page, name, **clip):
    page.wait_for_timeout(3_000)  # for live data and animations
    image = Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")
    image.quantize(128, Image.Quantize.MAXCOVERAGE).save(
        Path(__file__).with_name(name), optimize=True
    )


with tempfile.TemporaryDirectory() as directory:
    root = Path(directory, "demo")
    roots.run_cli("demo", "--root", root)
    roots.run_cli("forecast", "--root", root, "--plot", Path(__file__).with_name("forecast.png"))
    command = [*roots.CLI_COMMAND, "ui", "--root", root, "--port"]
    with Server(command, Path(directory, "log")) as server, browse(server.url) as (page, _):
        page.set_viewport_size({"width": 2500, "height": 700})
        page.goto("/asset-groups")
        page.get_by_text("Asset checks").first.wait_for()
        save_screenshot(page, "graph.png", x=545, y=230, width=1900, height=340)

        page.set_viewport_size({"width": 1400, "height": 900})
        page.goto("/assets/hourly_grid?view=partitions&partition=2024-03")
        page.get_by_text("[Show Markdown]").click()
        save_screenshot(page, "month.png", x=0, y=0, width=1400, height=900)
