// The inner product of two arrays, with no array of the products.

// parts[i] = the share of group i, of `n_parts` groups that walk through the arrays together
extern "C" __global__ void inner_parts(
    const real* left, const real* right, int64 size, real* parts, int64 n_parts, int64 log_lanes
) {
    const Place place = place_of_thread(log_lanes);
    const bool has_part = place.item < n_parts;
    const int64 first = place.item * place.lanes + place.lane, stride = n_parts * place.lanes;
    real total = 0;
    for (int64 k = first; has_part && k < size; k += stride) total += left[k] * right[k];
    total = sum_over_group(total, place.lanes);
    if (has_part && place.lane == place.lanes - 1) parts[place.item] = total;
}
