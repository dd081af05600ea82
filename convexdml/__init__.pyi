# The public names. Type checkers read this file, and so does lazy_loader at run time.

from . import closed_forms as closed_forms
from . import comparisons as comparisons
from . import constraints as constraints
from . import evaluation as evaluation
from . import export as export
from . import losses as losses
from . import objectives as objectives
from . import plots as plots
from . import regularizers as regularizers
from . import report as report
from . import sampling as sampling
from . import solvers as solvers
from . import storage as storage
from . import tables as tables
from . import verification as verification
from ._cross_check import CrossCheck as CrossCheck
from ._cross_check import cross_check as cross_check
from ._metric import Metric as Metric
from ._problem.problem import Problem as Problem
from ._problem.result import Record as Record
from ._problem.result import Result as Result
from ._program.collapse import CollapseWarning as CollapseWarning
from ._program.dual import Dual as Dual
from ._terms.softmax import SoftmaxTerm as SoftmaxTerm
from ._terms.term import Term as Term
from .estimators import GMML as GMML
from .estimators import ITML as ITML
from .estimators import KISSME as KISSME
from .estimators import LDML as LDML
from .estimators import LMNN as LMNN
from .estimators import LRSML as LRSML
from .estimators import MDML as MDML
from .estimators import MLR as MLR
from .estimators import MMC as MMC
from .estimators import NCA as NCA
from .estimators import MetricLearnerCV as MetricLearnerCV
from .estimators import OnlineReg as OnlineReg
from .estimators import PairClassifier as PairClassifier
from .estimators import RetrievalAdapter as RetrievalAdapter
from .estimators import TripletClassifier as TripletClassifier
from .solvers import solve as solve
from .solvers import solve_path as solve_path
from .storage import load as load
from .verification import verify as verify

__version__: str
