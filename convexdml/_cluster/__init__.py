"""Problems whose rows and comparisons stay on the workers of a Dask cluster.

Nothing here imports Dask before it is handed a Dask collection.
"""

from convexdml._cluster._collections import as_array, map_rows
from convexdml._cluster._dealing import Hand, ShardSizes, deal
from convexdml._cluster._problem import ClusterProblem
from convexdml._cluster._tasks import Cluster

__all__ = ["Cluster", "ClusterProblem", "Hand", "ShardSizes", "as_array", "deal", "map_rows"]
