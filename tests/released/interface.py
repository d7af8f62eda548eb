"""The public names, signatures, flags and allowed values. Run on 0.2.0, this file wrote interface.json."""

import inspect
import json
import pkgutil
import typing
from importlib import import_module
from pathlib import Path

import lightning_ccf
from lightning_ccf.cli.main import lccf
from lightning_ccf.core.config_loading import dotted_keys, preset_names
from lightning_ccf.tasks import CONFIGS

STORED = Path(__file__).with_name("interface.json")


def signature_of(name):
    """[name, kind, default] of each parameter of `module:attribute`, or None if that is no function."""
    found = pkgutil.resolve_name(name)
    if not callable(found) or (inspect.isclass(found) and issubclass(found, Exception)):
        return None
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(found).parameters.values()
    ]


def flags():
    """For each command, how each of its options and arguments is given."""
    return {
        verb: {
            word: {
                "required": each.required,
                "values": 0 if getattr(each, "is_flag", False) else each.nargs,
                "repeats": each.multiple,
                "choices": list(getattr(each.type, "choices", ())),
            }
            for each in command.params
            for word in (*each.opts, *each.secondary_opts)
        }
        for verb, command in lccf.commands.items()
    }


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]


def _public_names():
    yield from (f"lightning_ccf:{name}" for name in lightning_ccf.__all__)
    yield "lightning_ccf.forecaster.decisions:bayes_actions"
    yield from (f"lightning_ccf.data.simulator.truth:Truth.{name}" for name in ("open", "like_probabilities"))
    measures = import_module("lightning_ccf.forecaster.metrics")
    modules = ["lightning_ccf.recommender.metrics", "lightning_ccf.recommender.backbones.base"]
    modules += [each.name for each in pkgutil.iter_modules(measures.__path__, f"{measures.__name__}.")]
    for module in modules:
        for name, found in vars(import_module(module)).items():
            is_ours = inspect.isclass(found) and found.__module__ == module and not name.startswith("_")
            if is_ours and (name == "Backbone" or hasattr(found, "compute")):
                yield f"{module}:{name}"
                members = vars(found) if name == "Backbone" else ["update"]
                yield from (f"{module}:{name}.{each}" for each in members if not each.startswith("_"))


def main():
    assert lightning_ccf.__version__ == "0.2.0"
    keys = {task: dotted_keys(CONFIGS.load(task)) for task in CONFIGS.names}
    interface = {
        "signatures": {name: signature_of(name) for name in _public_names()},
        "flags": flags(),
        "choices": {
            f"{task} {key}": choices
            for task, fields in keys.items()
            for key, field in fields.items()
            if (choices := _choices(field.annotation))
        },
        "presets": dict.fromkeys(preset_names()),
    }
    sections = (
        f' "{section}": {{\n' + ",\n".join(f'  "{k}": {json.dumps(v)}' for k, v in entries.items()) + "\n }"
        for section, entries in interface.items()
    )
    STORED.write_text("{\n" + ",\n".join(sections) + "\n}\n")


if __name__ == "__main__":
    main()
