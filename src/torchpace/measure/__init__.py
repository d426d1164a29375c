"""Starting workers, and scheduling their turns and pairs."""
