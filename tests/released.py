"""The public surface of a torchpace, as plain data. fixtures/f9ff8b1/surface.json is that of the
first release: this file wrote it there, run by that release's Python."""

import dataclasses
import inspect
import json

import typer

from torchpace import bench


def commands(app):
    return {
        name: {
            "/".join(one.opts) if one.param_type_name == "option" else f"argument {at}": [
                *(one.nargs, one.multiple, one.required)
            ]
            for at, one in enumerate(command.params)
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def bench_names():
    def describe(thing):
        if dataclasses.is_dataclass(thing):
            return list(inspect.signature(thing).parameters)
        if inspect.isclass(thing):
            return [
                name for name in dir(thing) if name[0] != "_" and getattr(thing, name) is not None
            ]
        return thing

    return {name: describe(getattr(bench, name)) for name in bench.__all__}


def keys(value, path=""):
    """Each key of a JSON document, with the keys above it."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    if not isinstance(value, dict) or path.endswith(("packages.", "environment.", "counts.")):
        return set()
    return {
        key for name, item in value.items() for key in (path + name, *keys(item, f"{path}{name}."))
    }


if __name__ == "__main__":
    from torchpace.settings import Settings

    from torchpace.cli import app

    found = {"commands": commands(app), "settings": list(Settings.model_fields)}
    print(json.dumps({**found, "bench": bench_names()}))
