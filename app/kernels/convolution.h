// SSM_CONV: the short causal convolution before a delta net or a Mamba layer.
//
// Its input has a row of tokens for each channel, and its result a row of channels for each token.
// So LANES channels at a time are turned on their side, four tokens at once.
#pragma once

#include "pack_panel.h"
#include "sharing.h"

namespace draftscope {
namespace {

// columns[c] gets element `first + c` of each of LANES rows.
INLINE void load_columns(Float *columns, const char *const *rows, int64_t first, int count) {
    if (count < 4) {
        for (int c = 0; c < count; c++)
            UNROLL(r, LANES) columns[c][r] = load<float>(rows[r] + 4 * (first + c));
        return;
    }
    for (int next = 0; next < count; next += 4) {
        const int c = std::min(next, count - 4);  // the last four may overlap
        Word four[4];
        load_transposed(four, rows, 4 * (first + c));
        UNROLL(j, 4) columns[c + j] = (Float)four[j];
    }
}

inline void convolve(Tensor &op, const Thread &thread) {
    constexpr int RUN_TOKENS = 32;
    const Tensor &x = *op.src[0], &filters = *op.src[1];
    const int taps = filters.ne[0];
    const int64_t groups = op.ne[0] / LANES, tokens = op.ne[1];
    share(op, thread, groups * op.ne[2], INT32_MAX, [&](int64_t item, int64_t end) {
        for (; item < end; item++) {
            const int64_t channel = item % groups * LANES, sequence = item / groups;
            const char *rows[LANES];
            Float weights[MOST_TAPS], columns[RUN_TOKENS + MOST_TAPS];
            UNROLL(r, LANES) rows[r] = filters.data + (channel + r) * filters.nb[1];
            load_columns(weights, rows, 0, taps);
            UNROLL(r, LANES) rows[r] = x.data + (channel + r) * x.nb[1] + sequence * x.nb[2];
            for (int64_t first = 0; first < tokens; first += RUN_TOKENS) {
                const int count = std::min<int64_t>(RUN_TOKENS, tokens - first);
                load_columns(columns, rows, first, count + taps - 1);
                for (int t = 0; t < count; t++) {
                    Float sum = {};
                    for (int tap = 0; tap < taps; tap++)
                        sum = fma(columns[t + tap], weights[tap], sum);
                    store(op.data + 4 * channel + (first + t) * op.nb[1] + sequence * op.nb[2],
                          sum);
                }
            }
        }
    });
}

}  // namespace
}  // namespace draftscope
