// The exponentials of a softmax, with a row of `scores` for each anchor.

// Returns a score less its candidate's bias, or minus infinity for the anchor's own row. `biases`
// and `candidates` have a row for each anchor, or with a `stride` of zero one row for all.
__device__ inline real biased_score(
    const real* scores, int64 width, const real* biases, const int64* anchors,
    const int64* candidates, int64 stride, int64 row, int64 column
) {
    const int64 place = row * stride + column;
    // NVRTC has no constant for infinity without a header.
    if (candidates[place] == anchors[row]) return log((real)0);
    return scores[row * width + column] - biases[place];
}

// peaks[i] = the largest biased score of row i
extern "C" __global__ void softmax_peaks(
    const real* scores, int64 n_rows, int64 width, const real* biases, const int64* anchors,
    const int64* candidates, int64 stride, real* peaks, int64 log_lanes
) {
    const Place place = place_of_thread(log_lanes);
    const bool has_row = place.item < n_rows;
    real peak = log((real)0);
    for (int64 column = place.lane; has_row && column < width; column += place.lanes) {
        const real score =
            biased_score(scores, width, biases, anchors, candidates, stride, place.item, column);
        if (score > peak) peak = score;
    }
    for (int gap = place.lanes / 2; gap > 0; gap /= 2) {
        const real other = __shfl_up_sync(0xffffffffu, peak, gap);
        if (other > peak) peak = other;
    }
    if (has_row && place.lane == place.lanes - 1) peaks[place.item] = peak;
}

// scores[i, j] becomes exp(biased score - peaks[i]), and totals[i] the sum of row i.
extern "C" __global__ void softmax_odds(
    real* scores, int64 n_rows, int64 width, const real* biases, const int64* anchors,
    const int64* candidates, int64 stride, const real* peaks, int64 least_exponent, real* totals,
    int64 log_lanes
) {
    const Place place = place_of_thread(log_lanes);
    const bool has_row = place.item < n_rows;
    real total = 0;
    for (int64 column = place.lane; has_row && column < width; column += place.lanes) {
        const real exponent =
            biased_score(scores, width, biases, anchors, candidates, stride, place.item, column) -
            peaks[place.item];
        // A NaN fails the comparison, and so reaches the total.
        const real odds = exp(exponent < least_exponent ? (real)least_exponent : exponent);
        scores[place.item * width + column] = odds;
        total += odds;
    }
    total = sum_over_group(total, place.lanes);
    if (has_row && place.lane == place.lanes - 1) totals[place.item] = total;
}
