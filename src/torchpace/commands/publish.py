"""`torchpace publish`"""

from contextlib import suppress
from pathlib import Path

from asv.console import log

from .. import plugin
from ..config.load import load_config
from ..dashboard.site import server_for
from ..plugin import publishing
from ..plugin.repo import open_repository
from ..report.console import out


def publish(config: Path, serve: bool, port: int) -> None:
    conf = load_config(config)
    repository = open_repository(conf)
    if conf.branches == [None] and not repository.history.find(repository.get_branch_name()):
        conf.branches = ["HEAD"]  # asv would assume `master`
    plugin.setup()
    log.enable()
    with log.set_level("WARNING"):
        publishing.publish(conf)
    log.flush()
    site = Path(conf.html_dir).absolute()
    if not serve:
        out.print(f"Published {conf.html_dir}/. Open {(site / 'index.html').as_uri()}")
        return
    with server_for(site, port) as server, suppress(KeyboardInterrupt):
        address = f"http://127.0.0.1:{server.server_port}/"
        out.print(f"Published {conf.html_dir}/. Showing it at {address} until you press Ctrl-C.")
        server.serve_forever()
