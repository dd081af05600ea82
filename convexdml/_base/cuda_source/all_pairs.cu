// LRSML's smoothed hinge on a tile of pairs.

// Replaces each similarity by its pair's gradient in it, and sums each row's losses in `totals`.
// A pair's loss counts for its mirror image too.
extern "C" __global__ void class_hinges(
    real* tile, int64 height, int64 width, const real* anchors,
    const int64* left_classes, const int64* right_classes,
    const real* left_weights, const real* right_weights,
    double dissimilar_max, double penalty, real* totals, int64 log_lanes
) {
    const Place place = place_of_thread(log_lanes);
    const bool has_row = place.item < height;
    double total = 0;
    if (has_row) {
        const int64 own_class = left_classes[place.item];
        const real own_weight = left_weights[place.item];
        for (int64 column = place.lane; column < width; column += place.lanes) {
            const int64 k = place.item * width + column;
            const bool is_similar = right_classes[column] == own_class;
            const real argument = is_similar ? 1 - tile[k] : tile[k] - (real)dissimilar_max;
            const real shifted = (real)penalty * argument + anchors[k];
            const real slope = shifted < 0 ? 0 : shifted > 1 ? 1 : shifted;
            const real pull = slope * own_weight * right_weights[column];
            total += pull * (shifted - slope / 2);
            tile[k] = is_similar ? -pull : pull;
        }
    }
    total = sum_over_group(total, place.lanes);
    if (has_row && place.lane == place.lanes - 1) totals[place.item] = (real)(2 * total / penalty);
}
