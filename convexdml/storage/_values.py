"""Values as JSON. Every JSON object is tagged with a "type", so none is mistaken for another."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from convexdml.storage._archive import PLAIN_KINDS, Reader, UnreadableError, Writer
from convexdml.storage._catalog import ESTIMATORS, KINDS, NAMES
from convexdml.storage._fitted import assemble, take_apart


class Encoder:
    """Turns values into JSON, and hands their arrays to a writer."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        # A metric is usually both the result's and the map's, and its basis is the bulk of a file.
        self._seen: dict[int, tuple[Any, Any]] = {}

    def encode(self, value: Any, place: str) -> Any:
        """Return the JSON of `value`. An error names it by `place`."""
        cls = type(value)
        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._encode_object(value, place)
        return self._seen[id(value)][1]

    def _encode_object(self, value: Any, place: str) -> Any:
        cls = type(value)
        if cls is list:
            return [self.encode(item, f"{place}[{i}]") for i, item in enumerate(value)]
        if isinstance(value, Mapping):
            return {"type": "dict", "items": self.encode(list(map(list, value.items())), place)}
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "V":
            return self._encode_numpy(value, place)
        if ESTIMATORS.get(cls.__name__) is cls:
            return self._encode_estimator(value, place)
        if name := NAMES.get(cls):
            return {"type": name, **self._encode_fields(KINDS[name].fields(value), place)}
        raise ValueError(
            f"Cannot save {place}, of type {cls.__name__}: a model file holds no code, only plain "
            "values and convexdml's own classes. Replace it with one of those (a parameter "
            "through set_params, labels by strings), or use pickle."
        )

    def _encode_fields(self, fields: dict[str, Any], place: str) -> dict[str, Any]:
        return {name: self.encode(item, f"{place}.{name}") for name, item in fields.items()}

    def _encode_numpy(self, value: Any, place: str) -> Any:
        if isinstance(value, np.generic):
            if value.dtype.kind in "mM" or isinstance(value.item(), np.generic):
                return {"type": "scalar", **self._writer.add(np.asarray(value))}
            return self.encode(value.item(), place)
        if value.dtype.kind in PLAIN_KINDS:
            return {"type": "array", **self._writer.add(value)}
        items = self.encode(value.ravel().tolist(), place)
        return {"type": "objects", "shape": list(value.shape), "items": items}

    def _encode_estimator(self, estimator: Any, place: str) -> dict[str, Any]:
        parts = take_apart(estimator)
        node: dict[str, Any] = {"type": "estimator", "class": type(estimator).__name__}
        for group in ("parameters", "attributes"):
            if group in parts:
                node[group] = self._encode_fields(parts.pop(group), place)
        return node | self._encode_fields(parts, place)


class Decoder:
    """Turns JSON back into values. It builds only what the catalog lists."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._metrics: dict[str, Any] = {}

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        fields = dict(node)
        match name := fields.pop("type"):
            case "dict":
                return dict(self.decode(node["items"]))
            case "array":
                return self._reader.array(**fields)
            case "scalar":
                return self._reader.array(**fields)[()]
            case "objects":
                return np.fromiter(self.decode(node["items"]), object).reshape(node["shape"])
            case "estimator":
                return self._decode_estimator(fields)
            case "Metric":
                # What was one object is one again, and so is stored once when saved again.
                if (key := repr(fields)) not in self._metrics:
                    self._metrics[key] = self._build(name, KINDS[name].build, fields)
                return self._metrics[key]
        if name not in KINDS:
            raise self._unknown(f"a value of type {name!r}")
        return self._build(name, KINDS[name].build, fields)

    def _decode_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(item) for name, item in fields.items()}

    def _decode_estimator(self, fields: dict[str, Any]) -> Any:
        name = fields.pop("class")
        if name not in ESTIMATORS:
            raise self._unknown(f"the estimator {name!r}")
        estimator = self._build(name, ESTIMATORS[name], fields.pop("parameters"))
        if not fields:
            return estimator
        attributes = self._decode_fields(fields.pop("attributes"))
        return assemble(estimator, attributes, self._decode_fields(fields))

    def _build(self, name: str, build: Callable[..., Any], fields: dict[str, Any]) -> Any:
        # A parameter that came after the file was written is absent, and takes its default.
        if unknown := fields.keys() - inspect.signature(build).parameters.keys():
            raise self._unknown(f"the parameter {min(unknown)!r} of {name}")
        return build(**self._decode_fields(fields))

    def _unknown(self, what: str) -> UnreadableError:
        return UnreadableError(
            f"holds {what}, which this version of convexdml does not know. It was written by "
            f"version {self._reader.document['written_by']}: upgrade to that or a later one."
        )
