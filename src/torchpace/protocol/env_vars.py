"""The names of torchpace's environment variables. One more is `commands.RUN_FOLDER`."""

# Set by the user.
CACHE = "TORCHPACE_CACHE"
"""Overrides the `cache_dir` setting."""
MACHINE = "TORCHPACE_MACHINE"
"""The name under which results are stored."""

# Set from the settings. asv puts them in an environment's name, so stored results depend on them.
THREADS = "TORCHPACE_THREADS"
GPU = "TORCHPACE_GPU"
OPTIMIZER = "TORCHPACE_OPTIMIZER"
BATCH_SIZE = "TORCHPACE_BATCH_SIZE"
CHANNELS_LAST = "TORCHPACE_CHANNELS_LAST"
DATASET = "TORCHPACE_DATASET"
INDEX = "TORCHPACE_INDEX"
"""This and DATASET only label a series. Nothing reads them."""

# Set for a target.
IMAGES = "TORCHPACE_IMAGES"
"""The folder of the `images` setting."""
DATA = "TORCHPACE_DATA"
"""A folder in which the suite may keep the data that it generates."""
CHECKOUT = "TORCHPACE_CHECKOUT"
"""The folder of the revision's code, if that is not installed."""
IMPORTS = "TORCHPACE_IMPORTS"
"""JSON that tells worker/imports.py in which order to find modules."""
ASV_RUNNER = "TORCHPACE_ASV_RUNNER"
"""The name under which to import asv_runner."""
MESSAGES = "TORCHPACE_MESSAGES"
"""Set if torchpace reads the process's output."""

# Set for one process and its children.
SCRATCH = "TORCHPACE_SCRATCH"
"""A folder that is removed when the fork server ends."""
SAMPLED = "TORCHPACE_SAMPLED"
"""Set if py-spy will read the process's stacks."""
PYTEST = "TORCHPACE_PYTEST"
"""pytest's arguments, as JSON."""
PYTEST_AS_MODULE = "TORCHPACE_PYTEST_AS_MODULE"
"""Set if the command was `python -m pytest`, which puts its folder on sys.path."""
