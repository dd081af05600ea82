// Just enough of CUDA to run the package's kernels on the host, one thread after another.
//
// A thread reads only from lower lanes, which have already run. So a shuffle is a look-up in what
// those lanes passed to the same call, and no thread has to wait for another.

#include <cmath>
#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#define __device__
#define __global__

using std::exp;
using std::log;

static thread_local struct { unsigned x; } blockIdx, blockDim, threadIdx;
static thread_local std::vector<double> shuffled[32];

template <typename Number>
Number __shfl_up_sync(unsigned, Number value, unsigned gap) {
    const unsigned lane = threadIdx.x % 32;
    const std::size_t call = shuffled[lane].size();
    shuffled[lane].push_back(value);
    return lane < gap || call >= shuffled[lane - gap].size() ? value : shuffled[lane - gap][call];
}

enum Status { FINE, WRONG_ARGUMENTS, WARP_DIVERGED };

// The letter that `host_kernels.py` gives to an argument of this type.
template <typename Parameter>
constexpr char letter() {
    using Entry = std::remove_const_t<std::remove_pointer_t<Parameter>>;
    if (std::is_same_v<Parameter, double>) return 'r';
    if (!std::is_pointer_v<Parameter>) return std::is_same_v<Entry, long long> ? 'n' : '?';
    if (std::is_same_v<Entry, long long>) return 'i';
    return std::is_same_v<Entry, float> ? 'f' : std::is_same_v<Entry, double> ? 'd' : '?';
}

template <typename Parameter>
Parameter from_word(long long word) {
    Parameter value;
    std::memcpy(&value, &word, sizeof value);
    return value;
}

template <typename... Parameters, std::size_t... places>
void call(void (*kernel)(Parameters...), const long long* words, std::index_sequence<places...>) {
    kernel(from_word<Parameters>(words[places])...);
}

template <typename... Parameters>
Status run_grid(
    void (*kernel)(Parameters...), unsigned n_blocks, unsigned n_threads, const long long* words,
    const char* letters
) {
    for (const char expected : {letter<Parameters>()..., '\0'}) {
        if (*letters++ != expected) return WRONG_ARGUMENTS;
    }
    blockDim.x = n_threads;
    for (blockIdx.x = 0; blockIdx.x < n_blocks; ++blockIdx.x) {
        for (threadIdx.x = 0; threadIdx.x < n_threads; ++threadIdx.x) {
            const unsigned lane = threadIdx.x % 32;
            shuffled[lane].clear();
            call(kernel, words, std::index_sequence_for<Parameters...>{});
            // On a card, the result is undefined if a lane misses a shuffle.
            if (shuffled[lane].size() != shuffled[0].size()) return WARP_DIVERGED;
        }
    }
    return FINE;
}

#define EXPORT(kernel)                                                                    \
    extern "C" int run_##kernel(                                                          \
        unsigned n_blocks, unsigned n_threads, const long long* words, const char* letters \
    ) {                                                                                   \
        return run_grid(kernel, n_blocks, n_threads, words, letters);                     \
    }
