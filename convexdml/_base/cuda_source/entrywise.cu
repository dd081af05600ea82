// Formulas on each entry of an array, which array code would take many launches for.

// A NaN fails both comparisons, and so stays.
__device__ inline real clipped(real value, real low, real high) {
    return value < low ? low : value > high ? high : value;
}

extern "C" __global__ void clip(
    const real* values, double low, double high, real* limited, int64 size, int64 log_lanes
) {
    const int64 k = place_of_thread(log_lanes).item;
    if (k < size) limited[k] = clipped(values[k], low, high);
}

extern "C" __global__ void add_scaled(
    const real* base, const real* move, double length, real* sum, int64 size, int64 log_lanes
) {
    const int64 k = place_of_thread(log_lanes).item;
    if (k < size) sum[k] = base[k] + (real)length * move[k];
}

extern "C" __global__ void towards(
    const real* start, const real* end, double share, real* moved, int64 size, int64 log_lanes
) {
    const int64 k = place_of_thread(log_lanes).item;
    if (k < size) moved[k] = start[k] + (real)share * (end[k] - start[k]);
}

// The Moreau envelope of a loss of two straight pieces, whose slopes are `low` and `high`.
extern "C" __global__ void piecewise_envelope(
    const real* arguments, const real* anchors, double penalty, double low, double high,
    real* values, real* slopes, int64 size, int64 log_lanes
) {
    const int64 k = place_of_thread(log_lanes).item;
    if (k >= size) return;
    const real shifted = (real)penalty * arguments[k] + anchors[k];
    const real slope = clipped(shifted, low, high);
    values[k] = (2 * shifted - slope) * slope * ((real)0.5 / (real)penalty);
    slopes[k] = slope;
}

// target[positions[k]] = values[k], for distinct positions
extern "C" __global__ void scatter(
    real* target, const int64* positions, const real* values, int64 size, int64 log_lanes
) {
    const int64 k = place_of_thread(log_lanes).item;
    if (k < size) target[positions[k]] = values[k];
}
