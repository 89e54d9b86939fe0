// Attention's inner loops: scores from a block of keys, their softmax, and the mix of values.
#pragma once

#include <algorithm>
#include <cmath>

#include "vector_math.h"

namespace draftscope {
namespace {

constexpr uint16_t MASKED = 0xfc00;  // −∞ as a half
// Softmax weights are whole numbers up to this. Their sum is then exact, in whichever lanes they
// lie.
constexpr float UNIT_WEIGHT = 1 << 22;
constexpr float LOG2_E = 1.44269504f;
constexpr int SEGMENT = 256;  // cells under one softmax
constexpr int SCORE_STRIDE =
    SEGMENT + 16;  // so that the queries' scores fall in different cache sets
// Cells are visited this many at a time, head after head. Each cell's heads are neighbours in
// memory, so that makes as many streams, which are prefetched one block ahead.
constexpr int BLOCK = 32;

// One head's keys or values, in a block of cells. They are F16, or else Q8_0: a scale and 32 bytes.
template <bool QUANTISED> struct HeadRows {
    static constexpr int GROUP = QUANTISED ? 32 / LANES : 1;  // vectors that share a scale

    const char *const *rows;
    size_t offset;
    int size;

    static INLINE size_t bytes(unsigned dimensions) {
        return QUANTISED ? dimensions / 32 * 34 : 2 * dimensions;
    }
    // The vector that is `vector` vectors after `dimension`, which begins a group.
    INLINE Float at(int cell, int dimension, int vector) const {
        const char *from = rows[cell] + offset + bytes(dimension) + bytes(vector * LANES);
        if constexpr (QUANTISED)
            return splat_half(from) *
                   to_float(load_signed_bytes(from + 2 + vector % GROUP * LANES));
        else return load_halves(from);
    }
    INLINE void prefetch(int cell, int dimension) const {
        __builtin_prefetch(
            (const void *)((uintptr_t)rows[cell + BLOCK] + offset + bytes(dimension)), 0, INTO_L2);
    }
};

// scores[query][cell] = q · k, four cells at a time. Every product is summed by the same tree.
template <int QUERIES, class Rows>
INLINE void score_block(Rows keys, const float *q, int queries, float *scores, bool prefetch) {
    if constexpr (QUERIES > 1)
        if (queries < QUERIES) return score_block<QUERIES - 1>(keys, q, queries, scores, prefetch);
    constexpr int PIECES = LANES / 4;
    for (int first = 0; first < BLOCK; first += 4) {
        if (prefetch)
            for (int d = 0; d < keys.size; d += 32)
                UNROLL(c, 4) keys.prefetch(first + c, d);
        Float dots[QUERIES][4] = {};
        for (int d = 0; d < keys.size; d += Rows::GROUP * LANES) {
            UNROLL(c, 4) {
                UNROLL(j, Rows::GROUP) {
                    const Float k = keys.at(first + c, d, j);
                    UNROLL(i, QUERIES)
                        dots[i][c] =
                            fma(k, load<Float>(q + i * keys.size + d + j * LANES), dots[i][c]);
                }
            }
        }
        UNROLL_FOR(int i = 0; i < QUERIES; i += PIECES) {
            Float partial[PIECES] = {};
            UNROLL(p, PIECES)
                if (i + p < QUERIES) partial[p] = sum_within_pieces(dots[i + p]);
            const Float sums = sum_of_pieces(partial);
            UNROLL(p, PIECES)
                if (i + p < QUERIES)
                    memcpy(scores + (i + p) * SCORE_STRIDE + first, (const char *)&sums + 16 * p,
                           16);
        }
    }
}

// out[query][d] += Σ weights[query][cell] × v[cell][d] in the cells' order, for WIDE vectors.
template <int QUERIES, int WIDE, class Rows>
INLINE void mix_block(Rows values, int cells, int d, const float *weights, int queries, float *out,
                      bool prefetch) {
    if constexpr (QUERIES > 1)
        if (queries < QUERIES)
            return mix_block<QUERIES - 1, WIDE>(values, cells, d, weights, queries, out, prefetch);
    Float sums[QUERIES][WIDE];
    UNROLL(i, QUERIES)
        UNROLL(j, WIDE) sums[i][j] = load<Float>(out + i * values.size + d + j * LANES);
    for (int c = 0; c < cells; c++) {
        if (prefetch)
            UNROLL_FOR(int at = 0; at < WIDE * LANES; at += 32) values.prefetch(c, d + at);
        UNROLL(j, WIDE) {
            const Float v = values.at(c, d, j);
            UNROLL(i, QUERIES)
                sums[i][j] = fma(splat(weights[i * SCORE_STRIDE + c]), v, sums[i][j]);
        }
    }
    UNROLL(i, QUERIES)
        UNROLL(j, WIDE) store(out + i * values.size + d + j * LANES, sums[i][j]);
}

template <class Rows> void score(Rows keys, const float *q, int queries, float *scores) {
    for (int i = 0; i < queries; i += QUERIES_AT_ONCE)
        score_block<QUERIES_AT_ONCE>(keys, q + i * keys.size, queries - i,
                                     scores + i * SCORE_STRIDE, i == 0);
}

template <class Rows>
void mix(Rows values, int cells, const float *weights, int queries, float *out) {
    constexpr int WIDE = std::max(4, Rows::GROUP);
    for (int i = 0; i < queries; i += QUERIES_AT_ONCE) {
        const float *w = weights + i * SCORE_STRIDE;
        float *to = out + i * values.size;
        int d = 0;
        for (; d + WIDE * LANES <= values.size; d += WIDE * LANES)
            mix_block<QUERIES_AT_ONCE, WIDE>(values, cells, d, w, queries - i, to, i == 0);
        for (; d < values.size; d += Rows::GROUP * LANES)
            mix_block<QUERIES_AT_ONCE, Rows::GROUP>(values, cells, d, w, queries - i, to, i == 0);
    }
}

struct Softmax {  // of one query over some cells, with weights UNIT_WEIGHT × e^(score − top)
    float top, total;
};

// UNIT_WEIGHT × 2^x, to 3e-6: 2^n × a minimax polynomial for 2^f, where |f| ≤ 1/2.
INLINE Float unit_times_power_of_two(Float x) {
    constexpr float ROUND = 0x1.8p23f;  // adding this leaves the nearest integer in the low bits
    const Float shifted = x + ROUND, f = x - (shifted - ROUND);
    Float y = splat(0.00958285f * UNIT_WEIGHT);
    UNROLL_FOR(float c : {0.05590643f, 0.24024099f, 0.69312419f, 1.f})
        y = fma(y, f, splat(c * UNIT_WEIGHT));
    return y * (Float)(((Word)shifted + 127) << 23);
}

// UNIT_WEIGHT × e^x for x ≤ 0. Anything below a quarter gives a quarter, which will round to zero.
INLINE Float unrounded_weight(Float x) {
    x *= LOG2_E;
    return unit_times_power_of_two(x < -24 ? splat(-24) : x);
}

// Adds the mask to `count` scores, a whole number of vectors.
inline void apply_mask(float *scores, const uint16_t *mask, int count, float slope,
                       float soft_cap) {
    for (int c = 0; c < count; c += LANES) {
        Float score = load<Float>(scores + c);
        const Float bias = load_halves(mask + c);
        if (soft_cap != 0) score = soft_cap * hyperbolic_tangent(score);
        store(scores + c, bias == -INFINITY ? bias : fma(bias, splat(slope), score));
    }
}

// Turns `count` scores, a whole number of blocks, into their weights.
inline Softmax weigh(float *scores, int count) {
    Float tops = splat(-INFINITY);
    for (int c = 0; c < count; c += 2 * LANES)
        tops = larger(larger(load<Float>(scores + c), load<Float>(scores + c + LANES)), tops);
    const float top = reduce_lanes(tops, [](auto a, auto b) { return a > b ? a : b; }),
                origin = top == -INFINITY ? 0 : top;
    constexpr float ROUND = 0x1p23f;
    Word totals = -(Word)splat(ROUND) * uint32_t(count / LANES);
    for (int c = 0; c < count; c += LANES) {
        const Float shifted = unrounded_weight(load<Float>(scores + c) - origin) + ROUND;
        store(scores + c, shifted - ROUND);
        totals += (Word)shifted;
    }
    return {top, float(reduce_lanes(totals, [](auto a, auto b) { return a + b; }))};
}

// Adds later cells' softmax and weighted values to the earlier ones'.
inline void merge(Softmax &softmax, float *values, Softmax later, const float *later_values,
                  int count) {
    if (later.top == -INFINITY) return;
    const float top = std::max(softmax.top, later.top);
    const Float keep = exponential(splat(softmax.top - top)),
                add = exponential(splat(later.top - top));
    for (int d = 0; d < count; d += LANES)
        store(values + d, fma(load<Float>(values + d), keep, load<Float>(later_values + d) * add));
    softmax = {top, softmax.total * keep[0] + later.total * add[0]};
}

}  // namespace
}  // namespace draftscope
