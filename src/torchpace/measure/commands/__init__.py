"""Measuring whole commands, and the steps of those that use torch."""
