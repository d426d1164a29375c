"""The two ways in which a case can yield no number."""


class Skipped(NotImplementedError):
    """The case can't run here. asv skips a case whose setup raises NotImplementedError."""


class Failed(RuntimeError):
    """The case ran, but its time would not be the time of what its name says."""
