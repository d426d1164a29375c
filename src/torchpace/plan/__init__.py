"""From what the user asked for to sides, cases and policies."""
