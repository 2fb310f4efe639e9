"""The `ui` command."""

import os
import socket

from taxi_assets import notifications
from taxi_assets.cli.options import Overrides, open_root, save_overrides
from taxi_assets.cli.terminal import print_line
from taxi_assets.defs.instance.server import serve_ui
from taxi_assets.defs.scope import Scope
from taxi_assets.errors import TaxiError

HOST = "127.0.0.1"


def start_ui(location: str | None, port: int, overrides: Overrides, verbose: bool) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise TaxiError(
            f"Port {port} is not free ({os.strerror(error.errno or 0)}). Pass another --port."
        ) from None
    root = open_root(location, overrides)
    save_overrides(root, overrides)

    url = f"http://{HOST}:{port}"
    root.storage.local_directory.mkdir(parents=True, exist_ok=True)
    (root.storage.local_directory / notifications.UI_URL_FILE).write_text(url)
    print_line(f"The Dagster UI for {root.location} is starting at {url}. Ctrl-C stops it.")
    print_line(f"The state of all months: {url}{Scope(root).health_check_path}")
    serve_ui(root, HOST, port, verbose)
