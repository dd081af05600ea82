"""Write the current format's fixtures: ``python -m tests.storage.make_fixtures``.

They stand for users' files, so one that exists is never written again. A new estimator in
`models.py` adds its file, and a new format adds a folder.
"""

from pathlib import Path

import numpy as np

from convexdml.storage import save
from convexdml.storage._archive import FORMAT
from tests.storage.models import ESTIMATORS, X, fitted, outputs

if __name__ == "__main__":
    folder = Path(__file__).with_name(f"format_{FORMAT}")
    folder.mkdir(exist_ok=True)
    for name in ESTIMATORS:
        if not (path := folder / f"{name}.cdml").exists():
            save(fitted(name), path, metadata={"name": name})
            np.savez_compressed(path.with_suffix(".npz"), X=X, **outputs(fitted(name)))
