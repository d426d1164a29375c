"""What each command does, one file a command. cli.py only parses their arguments."""
