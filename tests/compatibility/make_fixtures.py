"""Write a release's fixtures, with that release: ``python -m tests.compatibility.make_fixtures``.

They stand for users' files, so a folder that exists is never written again.
"""

import gzip
import pickle
import tempfile
from pathlib import Path

import numpy as np

import convexdml
from tests.compatibility import saved
from tests.storage.models import X, outputs

if __name__ == "__main__":
    folder = Path(__file__).with_name(f"release_{convexdml.__version__}")
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        objects, expected = saved.objects(Path(scratch)), {}
        for name, item in objects.items():
            (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(item)))
    for name, model in objects["estimators"].items():
        expected |= {f"{name}.{key}": value for key, value in outputs(model).items()}
        expected[f"{name}.metric"] = objects["metrics"][name](X[0], X[1])
    np.savez_compressed(folder / "expected.npz", **expected)
    for name, problem in saved.problems().items():
        convexdml.solve(problem, tol=saved.TOL, checkpoint=folder / f"{name}.checkpoint")
