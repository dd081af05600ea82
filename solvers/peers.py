"""Other packages' methods.

Most pin old versions of our own dependencies, so they cannot share our interpreter. Each `Peer`
is installed by name into ``.venv-NAME`` on first use, and trades arrays with us through files.
"""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_ROOT = Path(__file__).resolve().parents[1]

# The clock leaves out the start of the interpreter, the imports and the files.
_SCRIPT = """
import sys, time
import numpy as np
{imports}
with np.load(sys.argv[1]) as arrays:
    globals().update(arrays)
started = time.perf_counter()
answer = {expression}
answer = answer if isinstance(answer, dict) else dict(components=answer)
np.savez(sys.argv[2], **dict(seconds=time.perf_counter() - started) | answer)
"""


class PeerError(RuntimeError):
    """A peer could not be installed, or its fit failed."""


class PeerFit(NamedTuple):
    """The linear map L, of shape (k, d), and the seconds that the fit alone took."""

    components: NDArray[np.float64]
    seconds: float


@dataclass(frozen=True)
class Peer:
    """A method of another package.

    Attributes
    ----------
    package : str
        Names the environment, which the methods of one package share.
    requirements : tuple of str
        What pip installs there.
    imports : str
        The statements that `expression` needs.
    expression : str
        Python code that gives the linear map from the rows ``X`` and the labels ``y``, or a dict
        of arrays from the inputs of `evaluate`.
    """

    package: str
    requirements: tuple[str, ...]
    imports: str
    expression: str

    def install(self) -> Path:
        """Build the environment unless it is up to date, and return its interpreter."""
        folder = _ROOT / f".venv-{self.package}"
        python = folder / ("Scripts" if sys.platform == "win32" else "bin") / "python"
        # Written last, so that an interrupted installation is taken up again.
        receipt, wanted = folder / "requirements.txt", "\n".join(self.requirements)
        if not receipt.exists() or receipt.read_text() != wanted:
            self._run(sys.executable, "-m", "venv", folder)
            self._run(python, "-m", "pip", "install", "--quiet", *self.requirements)
            receipt.write_text(wanted)
        return python

    def fit(self, X: NDArray[np.float64], y: NDArray[Any]) -> PeerFit:
        """Fit on dense rows."""
        answer = self.evaluate(X=X, y=y)
        return PeerFit(answer["components"], float(answer["seconds"]))

    def evaluate(self, **inputs: Any) -> dict[str, NDArray[Any]]:
        """Run the expression on named arrays, with the thread limits of this process."""
        script = _SCRIPT.format(imports=self.imports, expression=self.expression)
        with tempfile.TemporaryDirectory() as folder:
            data, answer = Path(folder, "data.npz"), Path(folder, "answer.npz")
            np.savez(data, **inputs)
            self._run(self.install(), "-I", "-c", script, data, answer)
            with np.load(answer) as arrays:
                return dict(arrays)

    def _run(self, *command: str | Path) -> None:
        finished = subprocess.run(command, capture_output=True, text=True)
        if finished.returncode:
            raise PeerError(f"{self.package} failed:\n{finished.stderr.strip()}")


def _metric_learn(estimator: str, rows: str = "X") -> Peer:
    return Peer(
        package="metric-learn",
        # Its SDML fails on any data with scikit-learn 1.5 or later.
        requirements=("metric-learn==0.7.0", "scikit-learn<1.5"),
        imports="import metric_learn",
        expression=f"metric_learn.{estimator}.fit({rows}, y).components_",
    )


PEERS = {
    "metric-learn-lmnn": _metric_learn("LMNN(random_state=0)"),
    "metric-learn-mmc-diagonal": _metric_learn("MMC_Supervised(diagonal=True, random_state=0)"),
    # Its default balance fails on the whole panel. This one, for its 20 c^2 pairs of each kind
    # from c classes, is about 0.8 of the limit.
    "metric-learn-sdml": _metric_learn(
        "SDML_Supervised(0.02 / len(set(y)) ** 2, prior='covariance', random_state=0)",
        rows="X / np.sqrt(X.var(axis=0).mean())",
    ),
    "metric-learn-scml": _metric_learn("SCML_Supervised(random_state=0)"),
    "metric-learn-rca": _metric_learn("RCA()"),
    "metric-learn-lfda": _metric_learn("LFDA()"),
}


def tuned_svm(X: Any, y: Any) -> Any:
    """Return an RBF SVM whose C and width are chosen on three folds."""
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.svm import SVC

    grid = {"C": [1, 10, 100], "gamma": np.array([0.1, 0.3, 1, 3]) / X.var(axis=0).sum()}
    search = GridSearchCV(SVC(), grid, cv=KFold(3, shuffle=True, random_state=0))
    return search.fit(X, y).best_estimator_


def boosting(X: Any, y: Any) -> Any:
    """Return histogram gradient boosting at its defaults."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(random_state=0).fit(X, y)
