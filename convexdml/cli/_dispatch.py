"""Sending a command to the code for its kind of model: a metric on tables, or an adapter."""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from convexdml.cli._terminal import Printer

_FOR_ADAPTERS = {"more", "role", "ids", "query_ids", "document_ids"}
_FOR_BOTH = {"data", "output"}
# With an adapter, these say how to read the judgements.
_FOR_TEXT = {"separator", "decimal", "encoding", "header", "sheet"}


def run_on_model(printer: Printer, name: str, model_path: Path, **options: Any) -> int:
    """Run `transform`, `evaluate` or `verify`, and refuse the options of the other kind."""
    from convexdml.storage._models import class_name

    if class_name(model_path) == "RetrievalAdapter":
        module, kind = "_adapted", "is an adapter"
        taken = _FOR_BOTH | _FOR_ADAPTERS | (set() if name == "transform" else _FOR_TEXT)
    else:
        module, kind, taken = f"_{name}", "is no adapter", options.keys() - _FOR_ADAPTERS
    for parameter in click.get_current_context().command.params:
        if parameter.name not in taken and options.get(str(parameter.name)) not in (None, ()):
            given = "file after DATA" if parameter.name == "more" else parameter.opts[-1]
            raise click.UsageError(f"{model_path} {kind}, and so takes no {given}.")
    run = getattr(import_module(f"convexdml.cli.{module}"), f"run_{name}")
    return int(run(printer, model_path, **{key: options[key] for key in options.keys() & taken}))
