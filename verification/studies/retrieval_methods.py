"""The rows of Tables 2 and 4 of Xie et al. (2018), and ITML from their Table 5."""

from dataclasses import dataclass
from typing import Any

from sklearn.preprocessing import FunctionTransformer

from convexdml import GMML, ITML, KISSME, LDML, LMNN, MDML
from verification.methods import ILHD, PDML, MDMLDrop
from verification.methods.penalties import PENALTIES
from verification.studies.tuning import Contender

PROPOSED = {"MDML-CSFN": "csfn", "MDML-CVND": "cvnd", "MDML-CLDD": "cldd"}
_CLASSIC = {
    "MDML-l2": "frobenius",
    "MDML-l1": "l1",
    "MDML-l21": "l21",
    "MDML-Tr": "trace",
    "MDML-IT": "logdet",
}


@dataclass(frozen=True)
class Effort:
    """What a method may spend, and the values that it is tuned over."""

    weights: tuple[float, ...] = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
    ranks: tuple[int, ...] = (50, 20)
    n_pairs: int = 50_000
    n_steps: int = 1000
    tol: float = 1e-2
    max_iter: int = 300
    n_bits: int = 32


def contenders(effort: Effort) -> dict[str, Contender]:
    """Return each method by its name in the paper."""
    limits: dict[str, Any] = {"tol": effort.tol, "max_iter": effort.max_iter}
    pairs: dict[str, Any] = {"n_pairs": effort.n_pairs}
    weights, ranks = {"weight": effort.weights}, {"n_components": effort.ranks}

    def mdml(regularizer: str | None, **options: Any) -> Contender:
        estimator = MDML(regularizer=regularizer, **pairs, **limits, **options)
        return Contender(estimator, weights if regularizer else {})

    def pdml(penalty: str | None, **options: Any) -> Contender:
        estimator = PDML(penalty=penalty, n_steps=effort.n_steps, **pairs, **options)
        return Contender(estimator, {**weights, **ranks} if penalty in PENALTIES else ranks)

    return {
        "EUC": Contender(FunctionTransformer()),
        "PDML": pdml(None),
        "MDML": mdml(None),
        "LMNN": Contender(LMNN(regularizer=None, n_impostors=5, **limits)),
        "ITML": Contender(ITML(n_pairs=effort.n_pairs // 25, **limits)),
        "LDML": Contender(LDML(regularizer=None, **pairs, **limits)),
        "MLEC": Contender(KISSME(**pairs)),
        "GMML": Contender(GMML(**pairs)),
        "ILHD": Contender(ILHD(n_bits=effort.n_bits)),
        **{name: mdml(regularizer) for name, regularizer in _CLASSIC.items()},
        "MDML-Drop": Contender(
            MDMLDrop(n_steps=effort.max_iter, **pairs), {"probability": (1e-3, 1e-2, 1e-1)}
        ),
        "MDML-OS": mdml(None, class_weight="balanced"),
        **{f"PDML-{penalty}": pdml(penalty) for penalty in (*PENALTIES, "OC")},
        "PDML-OS": pdml(None, balanced=True),
        **{name: mdml(regularizer) for name, regularizer in PROPOSED.items()},
    }
