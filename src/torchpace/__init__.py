"""Find out whether a commit or a torch upgrade made your PyTorch models slower."""

# Imported inside every environment under test, so nothing may be imported here.
