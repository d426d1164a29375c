"""What each command does. These return objects, and print nothing but the log."""
