"""What programs can rely on: the public names, their parameters, and the command's flags."""

import inspect
from importlib import import_module

import click

import convexdml
from convexdml.cli import main

MODULES = [
    "convexdml",
    "convexdml.estimators",
    "convexdml.verification.bounds",
    *(f"convexdml.{n}" for n in convexdml.__all__ if inspect.ismodule(getattr(convexdml, n))),
]


def parameters(function):
    """Return each parameter's name, kind and default, in order."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def public_names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    own = (n for n, v in vars(module).items() if getattr(v, "__module__", None) == module.__name__)
    return [name for name in own if not name.startswith("_")]


def members(cls):
    """Yield the public attributes that the class has from this package."""
    for base in cls.__mro__:
        if base.__module__.startswith("convexdml"):
            names = {*vars(base), *inspect.get_annotations(base)}
            yield from (name for name in sorted(names) if not name.startswith("_"))


def describe():
    """Return a list of parameters for each name, and for each command."""
    found = {}
    for module in map(import_module, MODULES):
        for name in public_names(module):
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = parameters(item)
            if inspect.isclass(item) and not (
                name in convexdml.__all__ and module is not convexdml
            ):
                for member in members(item):
                    found[f"{path}.{member}"] = parameters(getattr(item, member, None))
    context = click.Context(main)
    for name in main.list_commands(context):
        for option in main.get_command(context, name).params:
            choices = getattr(option.type, "choices", ())
            for flag in (*option.opts, *option.secondary_opts):
                found[f"convexdml {name} {flag}"] = []
                found |= {f"convexdml {name} {flag} {choice}": [] for choice in choices}
    return found
