import re
from pathlib import Path

import torchpace
from torchpace.protocol import commands, env_vars


def test_each_variable_that_the_source_names_is_listed():
    source = "".join(path.read_text() for path in Path(torchpace.__file__).parent.rglob("*.py"))
    listed = {value for name, value in vars(env_vars).items() if name.isupper()}
    assert set(re.findall(r'"(TORCHPACE_\w+)"', source)) == {*listed, commands.RUN_FOLDER}
