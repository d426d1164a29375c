"""`torchpace doctor`"""

from ..project.options import CONFIG
from .options import Config


def command(config: Config = CONFIG) -> None:
    """Show hardware, versions, the sandbox and sources of noise, with remedies."""
    from rich.table import Table
    from rich.text import Text

    from .._util.masking import masked
    from ..api.doctor import doctor
    from ..report.console import out

    table = Table.grid(padding=(0, 2))
    for finding in map(masked, doctor(config)):
        mark = Text("warn", style="yellow") if finding.remedy else Text("ok", style="green")
        text = Text(finding.fact)
        if finding.remedy:
            text.append(f"\n{finding.remedy}", style="yellow")
        table.add_row(mark, finding.topic, text)
    out.print(table, soft_wrap=False)
