import numpy as np

from solvers.speed import scale


def test_the_scale_benchmark_fits_both_ways(tmp_path):
    scale.write_rows(tmp_path / "rows.npy", 1000)
    assert np.load(tmp_path / "rows.npy").shape == (1000, scale.N_FEATURES)
    mapped = scale.from_memory_map(tmp_path / "rows.npy")
    sharded = scale.on_cluster(tmp_path / "rows.npy", 1, 2)
    assert (mapped.status, sharded.status) == ("optimal", "optimal")
    assert sharded.n_rounds > sharded.n_iter > 0
    assert min(mapped.megabytes, sharded.megabytes) > 0
