"""`torchpace publish`"""

from contextlib import suppress
from typing import Annotated

import typer

from .._util.text import shown
from ..project.options import CONFIG
from .options import Config


def command(
    serve: Annotated[bool, typer.Option("--serve", help="Then show it on loopback.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --serve; 0 picks one.")] = 8765,
    config: Config = CONFIG,
) -> None:
    """Write the dashboard."""
    from ..config.load import load_config
    from ..dashboard.site import server_for
    from ..plugin import publish_site
    from ..report.console import out

    publish_site(loaded := load_config(config))
    site = loaded.html_dir
    if not serve:
        out.print(f"Published {shown(site)}/. Open {(site / 'index.html').as_uri()}")
        return
    with server_for(site, port) as server, suppress(KeyboardInterrupt):
        address = f"http://127.0.0.1:{server.server_port}/"
        out.print(f"Published {shown(site)}/. Showing it at {address} until you press Ctrl-C.")
        server.serve_forever()
