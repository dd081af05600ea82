// Formulas on each entry of an array, which array code would take many launches for.

// Solves omega + log(omega) = z, by the steps of `scalar.wright_omega`.
extern "C" __global__ void wright_omega(const real* z, int64 size, real* omega, int64 log_lanes) {
    const int64 k = place_of_thread(log_lanes).item;
    if (k >= size) return;
    real log_omega = z[k] > 1 ? log(z[k]) : z[k];
    for (int step = 0; step < 8; ++step) {
        const real guess = exp(log_omega);
        log_omega -= (guess + log_omega - z[k]) / (guess + 1);
    }
    omega[k] = exp(log_omega);
}

// target[positions[k]] = values[k], for distinct positions
extern "C" __global__ void scatter(
    real* target, const int64* positions, const real* values, int64 size, int64 log_lanes
) {
    const int64 k = place_of_thread(log_lanes).item;
    if (k < size) target[positions[k]] = values[k];
}
