// The top-k of the nearest-neighbour search. `_kernels/nearest_loop.py` is the same for the CPU.

// How many bounds a thread fetches at once, so that it does not wait for each in turn.
#define BOUNDS_AT_A_TIME 8

__device__ inline bool precedes(double value, int64 row, double other_value, int64 other_row) {
    return value < other_value || (value == other_value && row < other_row);
}

// One thread measures the rows that a query's bounds leave in, and merges them into its `count`
// ascending `values` and their rows `found`. `bounds` has a column for each query. The rows stand
// in the gallery, and in its `labels`, from `first_row` on.
extern "C" __global__ void insert_nearest(
    const real* queries, const real* rows, const float* bounds, const int64* own,
    const int64* query_labels, const int64* labels, int64 n_queries, int64 n_rows, int64 width,
    int64 first_row, int64 n_words, int64 are_sets, int64 similar, int64 is_euclidean,
    const double* unit_and_step, int64* found, double* values, int64 count, int64 log_lanes
) {
    const int64 query = place_of_thread(log_lanes).item, last = count - 1;
    if (query >= n_queries) return;
    const double unit = unit_and_step[0], step = unit_and_step[1];
    found += query * count;
    values += query * count;
    float limit = (float)(values[last] * unit);
    for (int64 start = 0; start < n_rows; start += BOUNDS_AT_A_TIME) {
        unsigned hopeful = 0;
#pragma unroll
        for (int k = 0; k < BOUNDS_AT_A_TIME; ++k) {
            const int64 place = start + k < n_rows ? start + k : start;
            hopeful |= (unsigned)(bounds[place * n_queries + query] <= limit) << k;
        }
        for (int64 place = start; hopeful && place < n_rows; ++place, hopeful >>= 1) {
            const int64 row = first_row + place;
            if (!(hopeful & 1) || row == own[query]) continue;
            bool is_related = false;
            for (int64 word = 0; word < n_words; ++word) {
                const int64 a = query_labels[query * n_words + word];
                const int64 b = labels[row * n_words + word];
                is_related |= are_sets ? (a & b) != 0 : a == b;
            }
            if (is_related != (similar != 0)) continue;
            double value = 0;
            for (int64 column = 0; column < width; ++column) {
                const double a = queries[query * width + column], b = rows[place * width + column];
                value += is_euclidean ? (a - b) * (a - b) : -a * b;
            }
            value *= 1 + step * row;
            if (!precedes(value, row, values[last], found[last])) continue;
            int64 rank = last;
            for (; rank > 0 && precedes(value, row, values[rank - 1], found[rank - 1]); --rank) {
                values[rank] = values[rank - 1];
                found[rank] = found[rank - 1];
            }
            values[rank] = value;
            found[rank] = row;
            limit = (float)(values[last] * unit);
        }
    }
}
