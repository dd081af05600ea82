// What all kernels share. `cuda.py` defines `real` as float or double, puts this file before the
// others, and compiles them together on first use.
//
// A group of 2^log_lanes neighbouring threads, at most a warp, shares one item of work, so that
// it reads a row in consecutive addresses. Each sum is taken in a fixed order, with no atomics,
// so a result is the same on every run. Matrices are row-major, with rows `stride` numbers apart.

typedef long long int64;

struct Place {
    int64 item;
    int lane, lanes;
};

__device__ inline Place place_of_thread(int64 log_lanes) {
    const int64 thread = (int64)blockIdx.x * blockDim.x + threadIdx.x;
    const int lanes = 1 << log_lanes;
    return Place{thread >> log_lanes, (int)(thread & (lanes - 1)), lanes};
}

// The last lane of each group gets its sum. Every thread of the warp must make this call.
template <typename Number>
__device__ inline Number sum_over_group(Number value, int lanes) {
    for (int gap = lanes / 2; gap > 0; gap /= 2) value += __shfl_up_sync(0xffffffffu, value, gap);
    return value;
}
