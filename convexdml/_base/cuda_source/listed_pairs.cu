// Comparisons of listed pairs of rows, and the products with their graph's matrices.

// How many columns of a product one thread holds. `sparse.py` has the same number.
#define COLUMNS_A_THREAD 4

template <bool of_differences>
__device__ inline void compare_rows(
    const real* __restrict__ rows, int64 stride, int64 width,
    const int64* __restrict__ first, const int64* __restrict__ second, int64 n_pairs,
    real* __restrict__ values, int64 log_lanes
) {
    const Place place = place_of_thread(log_lanes);
    const bool has_pair = place.item < n_pairs;
    real sum = 0;
    if (has_pair) {
        const real* left = rows + first[place.item] * stride;
        const real* right = rows + second[place.item] * stride;
#pragma unroll 4
        for (int64 column = place.lane; column < width; column += place.lanes) {
            const real a = left[column], b = right[column];
            sum += of_differences ? (a - b) * (a - b) : a * b;
        }
    }
    sum = sum_over_group(sum, place.lanes);
    if (has_pair && place.lane == place.lanes - 1) values[place.item] = sum;
}

// values[k] = ||rows[first[k]] - rows[second[k]]||^2
extern "C" __global__ void pair_distances(
    const real* rows, int64 stride, int64 width, const int64* first, const int64* second,
    int64 n_pairs, real* values, int64 log_lanes
) {
    compare_rows<true>(rows, stride, width, first, second, n_pairs, values, log_lanes);
}

// values[k] = <rows[first[k]], rows[second[k]]>
extern "C" __global__ void pair_products(
    const real* rows, int64 stride, int64 width, const int64* first, const int64* second,
    int64 n_pairs, real* values, int64 log_lanes
) {
    compare_rows<false>(rows, stride, width, first, second, n_pairs, values, log_lanes);
}

// Row i meets row neighbors[k] in pair edges[k], for k from starts[i] up to starts[i + 1].
template <bool of_differences>
__device__ inline void sum_neighbors(
    const real* __restrict__ rows, int64 stride, int64 width, int64 n_rows,
    const int64* __restrict__ starts, const int64* __restrict__ neighbors,
    const int64* __restrict__ edges, const real* __restrict__ weights,
    real* __restrict__ product, int64 log_lanes
) {
    const Place place = place_of_thread(log_lanes);
    // All rows take one band of columns before the next, which keeps more of it in the cache.
    const int64 band = place.item / n_rows, row = place.item - band * n_rows;
    const int64 first_column = band * COLUMNS_A_THREAD * place.lanes + place.lane;
    if (first_column >= width) return;

    real own[COLUMNS_A_THREAD], sums[COLUMNS_A_THREAD];
#pragma unroll
    for (int c = 0; c < COLUMNS_A_THREAD; ++c) {
        const int64 column = first_column + c * place.lanes;
        own[c] = of_differences && column < width ? rows[row * stride + column] : 0;
        sums[c] = 0;
    }
    for (int64 k = starts[row], end = starts[row + 1]; k < end; ++k) {
        const real weight = weights[edges[k]];
        // Most hinges are inactive, and their rows need not be fetched.
        if (weight == 0) continue;
        const real* other = rows + neighbors[k] * stride;
#pragma unroll
        for (int c = 0; c < COLUMNS_A_THREAD; ++c) {
            const int64 column = first_column + c * place.lanes;
            const real entry = column < width ? other[column] : 0;
            sums[c] += weight * (of_differences ? own[c] - entry : entry);
        }
    }
#pragma unroll
    for (int c = 0; c < COLUMNS_A_THREAD; ++c) {
        const int64 column = first_column + c * place.lanes;
        if (column < width) product[row * width + column] = sums[c];
    }
}

// product[i] = sum over the pairs (i, j) of weight * (rows[i] - rows[j])
extern "C" __global__ void laplacian_product(
    const real* rows, int64 stride, int64 width, int64 n_rows, const int64* starts,
    const int64* neighbors, const int64* edges, const real* weights, real* product, int64 log_lanes
) {
    sum_neighbors<true>(
        rows, stride, width, n_rows, starts, neighbors, edges, weights, product, log_lanes);
}

// product[i] = sum over the pairs (i, j) of weight * rows[j]
extern "C" __global__ void adjacency_product(
    const real* rows, int64 stride, int64 width, int64 n_rows, const int64* starts,
    const int64* neighbors, const int64* edges, const real* weights, real* product, int64 log_lanes
) {
    sum_neighbors<false>(
        rows, stride, width, n_rows, starts, neighbors, edges, weights, product, log_lanes);
}

// sums[i] = sum of values[members[k]], for k from starts[i] up to starts[i + 1]
extern "C" __global__ void bin_sums(
    const real* values, const int64* starts, const int64* members, int64 n_bins, real* sums,
    int64 log_lanes
) {
    const Place place = place_of_thread(log_lanes);
    const bool has_bin = place.item < n_bins;
    // The host adds in double precision too.
    double sum = 0;
    if (has_bin) {
        const int64 end = starts[place.item + 1];
        for (int64 k = starts[place.item] + place.lane; k < end; k += place.lanes) {
            sum += values[members[k]];
        }
    }
    sum = sum_over_group(sum, place.lanes);
    if (has_bin && place.lane == place.lanes - 1) sums[place.item] = (real)sum;
}
