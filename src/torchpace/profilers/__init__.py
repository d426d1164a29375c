"""The ways to find out where a case's time or memory has gone. A source chooses among them."""
