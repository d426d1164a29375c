"""What keeps a command's writes from the user's files.

`sandbox.py` is the host's end. `enter.py` and what it imports run in the command's process before
the command does, as do `supervisor.py` and `script_server.py`, with the standard library alone.
"""
