"""Problems whose rows and comparisons stay on the workers of a Dask cluster.

Nothing here imports Dask before it is handed a Dask collection.
"""

from convexdml._cluster.collections import as_array, map_rows
from convexdml._cluster.dealing import Partition, ShardSizes, deal
from convexdml._cluster.problem import ClusterProblem
from convexdml._cluster.tasks import Cluster

__all__ = ["Cluster", "ClusterProblem", "Partition", "ShardSizes", "as_array", "deal", "map_rows"]
