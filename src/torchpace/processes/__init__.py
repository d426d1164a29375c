"""Starting, stopping and talking to the processes that run the code under test."""
