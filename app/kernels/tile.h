// The tile loop: one panel of weights times up to TILE_TOKENS tokens, for every type.
//
// Each part of the panel is unpacked into registers once and multiplied with every token, so the
// weights cross the memory bus once a pass. A token's sums run over the columns in order and never
// meet another token's: any batch gives the same bits.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "kernels.h"
#include "prefetch.h"
#include "unpack.h"

namespace draftscope {
namespace {

constexpr int TILE_TOKENS = 128;  // their sums stay in L1

using Sums = Float[VECTORS];  // one token's, for the rows of a panel

// Turns `parts` parts of a token into activations.
template <class B> void activate(const float *x, int parts, Activation *to) {
    for (int part = 0; part < parts; part++, to++) {
        if constexpr (B::IS_FLOAT) {
            memcpy(to->x, x + 8 * part, sizeof to->x);
        } else {
            int sums[2];
            to->scale = quantise32(x + 32 * part, to->q, sums) / 127;
            if (B::IS_TRANSPOSED) {
                int8_t bytes[32];
                UNROLL(j, 8)
                    UNROLL(i, 4) bytes[4 * j + i] = ((int8_t *)to->q)[j / 4 * 16 + j % 4 + 4 * i];
                memcpy(to->q, bytes, 32);
            }
            if (B::SCALES == 1) sums[0] += sums[1];
            for (int h = 0; h < B::SCALES; h++) {
                if (B::HAS_MIN) to->sum[h] = to->scale * sums[h];
                else to->bias[h] = DOT_ORIGIN - B::ZERO_POINT * sums[h];
            }
        }
    }
}

// A part of a panel, unpacked.
template <class B> struct QuantisedPart {
    Multiplier<B::MAX> weights;
    Scales scales[VECTORS];
    // −(DOT_ORIGIN as a float) × scale. A scale has at most 19 significant bits, so this is exact,
    // and one fused multiply-add gives the very bits of dot × scale.
    Float offsets[VECTORS][2];

    INLINE void unpack(const B &block, int vector, int part) {
        scales[vector] = block.unpack(part, weights.w[vector]);
    }

    INLINE void prepare() {
        weights.prepare();
        UNROLL(v, VECTORS)
            UNROLL(h, B::SCALES) offsets[v][h] = scales[v].scale[h] * -(Float)(Word{} + DOT_ORIGIN);
    }

    template <int T> INLINE void add_tokens(const Activation *a, Sums *sums) const {
        add_columns<0, T>(a, sums);
        if constexpr (B::SCALES == 2) add_columns<1, T>(a, sums);
    }

    // Adds the columns under scale H, for T tokens: (q · a) × scale × a.scale + min × a.sum.
    template <int H, int T> INLINE void add_columns(const Activation *a, Sums *sums) const {
        constexpr int WORDS = 8 / B::SCALES;
        Word dots[T][VECTORS];
        UNROLL(t, T)
            UNROLL(v, VECTORS) dots[t][v] = Word{} + (B::ZERO_POINT ? a[t].bias[H] : DOT_ORIGIN);
        weights.template add_dots<H * WORDS, WORDS>(dots, a);
        UNROLL(t, T) {
            UNROLL(v, VECTORS) {
                const Float scale = scales[v].scale[H],
                            scaled = DOT_ORIGIN ? fma((Float)dots[t][v], scale, offsets[v][H])
                                                : to_float(dots[t][v]) * scale;
                Float sum = sums[t][v];
                if (B::HAS_MIN) sum = fma(scales[v].min[H], splat(a[t].sum[H]), sum);
                sums[t][v] = fma(scaled, splat(a[t].scale), sum);
            }
        }
    }
};

template <class B> struct FloatPart {
    Float w[VECTORS][8];

    INLINE void unpack(const B &block, int vector, int part) {
        UNROLL(j, 8) w[vector][j] = block.column(8 * part + j);
    }

    INLINE void prepare() {}

    template <int T> INLINE void add_tokens(const Activation *a, Sums *sums) const {
        Float dots[T][VECTORS];
        UNROLL(j, 8)
            UNROLL(t, T)
                UNROLL(v, VECTORS)
                    dots[t][v] =
                        j ? fma(w[v][j], splat(a[t].x[j]), dots[t][v]) : w[v][0] * a[t].x[0];
        UNROLL(t, T)
            UNROLL(v, VECTORS) sums[t][v] += dots[t][v];
    }
};

// The unpackers of one block of a panel, one for each vector of rows.
template <class B, size_t... V>
INLINE std::array<B, VECTORS> blocks_at(const char *panel, std::index_sequence<V...>) {
    return {B{{panel + V * LANES * B::FORMAT.bytes}}...};
}

// Calls use(index), which is compiled once for each index from FIRST to before END.
template <int FIRST, int END, class Use> INLINE void with_constant(int index, Use use) {
    constexpr int MIDDLE = (FIRST + END) / 2;
    if constexpr (END - FIRST == 1) use(FIRST);
    else if (index < MIDDLE) with_constant<FIRST, MIDDLE>(index, use);
    else with_constant<MIDDLE, END>(index, use);
}

// Adds `blocks` blocks of a panel to the sums. Activations are ordered by part, then by token.
template <class B>
void multiply_tile(const char *panel, int blocks, Prefetcher &shared_prefetcher,
                   const Activation *__restrict a, int tokens, Sums *__restrict sums) {
    constexpr int VECTOR_BYTES = LANES * B::FORMAT.bytes;
    constexpr int PART_BYTES = VECTORS * VECTOR_BYTES / B::PARTS;
    const Sums *const groups_end = sums + tokens / TOKENS_AT_ONCE * TOKENS_AT_ONCE;
    Prefetcher prefetcher = shared_prefetcher;  // a copy can stay in registers
    for (int block = 0; block < blocks; block++, panel += VECTORS * VECTOR_BYTES) {
        const auto vectors = blocks_at<B>(panel, std::make_index_sequence<VECTORS>());
        UNROLL_BY(1) for (int index = 0; index < B::PARTS; index++) {
            std::conditional_t<B::IS_FLOAT, FloatPart<B>, QuantisedPart<B>> part;
            const auto unpack = [&](int known_index) __attribute__((always_inline)) {
                asm volatile("" ::: "memory");  // or words that two parts share are kept, and spill
                UNROLL(v, VECTORS) part.unpack(vectors[v], v, known_index);
            };
            prefetcher.fetch<PART_BYTES, 0>(panel + index * PART_BYTES);
            if constexpr (B::IS_COMPILED_BY_PART) with_constant<0, B::PARTS>(index, unpack);
            else unpack(index);
            part.prepare();
            prefetcher.fetch<PART_BYTES, 1>(panel + index * PART_BYTES);
            Sums *to = sums;
            for (; to < groups_end; to += TOKENS_AT_ONCE, a += TOKENS_AT_ONCE)
                part.template add_tokens<TOKENS_AT_ONCE>(a, to);
            if (TOKENS_AT_ONCE > 2 && tokens & 2)
                part.template add_tokens<2>(a, to), a += 2, to += 2;
            if (TOKENS_AT_ONCE > 1 && tokens & 1) part.template add_tokens<1>(a++, to);
        }
    }
    shared_prefetcher = prefetcher;
}

}  // namespace
}  // namespace draftscope
