"""The terminal: results go to standard output, progress and errors to standard error."""

from rich.console import Console

# Without markup and highlighting, a user's text is shown as it is.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
