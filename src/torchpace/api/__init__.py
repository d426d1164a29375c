"""What each command does. It returns objects, prints nothing and never changes directory."""
