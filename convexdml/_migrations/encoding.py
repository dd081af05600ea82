"""What earlier versions stored in another form, and how it becomes the present one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convexdml._base.backend import Floats
from convexdml.tables._encoder import TableEncoder, encoder_from_parts, number_encoder
from convexdml.tables._roles import TEXT


@dataclass(frozen=True, eq=False)
class Encoding:
    """How a model of 0.2 read a table. The estimator held the columns' names."""

    roles: list[str]
    medians: Floats
    with_gaps: Any
    levels: list[list[str]]

    def upgraded(self, names: Any) -> TableEncoder:
        """Return the encoder that gives the same numbers."""
        roles = [TEXT if role in ("dates", "id or free text") else role for role in self.roles]
        names = range(len(roles)) if names is None else names
        return encoder_from_parts(names, roles, self.medians, self.with_gaps, self.levels)


def encoder_of_command(schema: dict[str, Any]) -> TableEncoder | None:
    """Return what filled the gaps for a command of 0.1 or 0.2, which kept medians of its own."""
    if schema.get("medians") is None or schema.get("categories") is not None:
        return None
    return number_encoder(np.array(schema["medians"], dtype=np.float64))
