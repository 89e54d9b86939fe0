// Attention's inner loops for many queries, as in a prompt. They give attention_math.h's very bits.
//
// A block of keys or values is turned into floats once, for all the queries. The keys are also
// transposed, so that each lane holds a cell, and no sum has to cross lanes.
#pragma once

#include "attention_math.h"
#include "pack_panel.h"

namespace draftscope {
namespace {

constexpr int MANY_QUERIES = 48;  // with half as many, converting a block cost more than it saved
// A tile of scores, and one of outputs, must leave a few registers free.
constexpr int CELL_VECTORS = std::min(4, BLOCK / LANES);
constexpr int GROUP_QUERIES = 4 * QUERIES_AT_ONCE / CELL_VECTORS;

struct FloatRows {  // a block of values, as HeadRows gives them
    static constexpr int GROUP = 1;

    const float *data;
    int size;

    INLINE Float at(int cell, int dimension, int vector) const {
        return load<Float>(data + cell * size + dimension + vector * LANES);
    }
    INLINE void prefetch(int, int) const {}
};

template <class Rows> FloatRows to_floats(Rows rows, int first_cell, int cells, float *to) {
    for (int c = 0; c < cells; c++) {
        for (int d = 0; d < rows.size; d += 32) rows.prefetch(first_cell + c, d);
        for (int d = 0; d < rows.size; d += Rows::GROUP * LANES)
            UNROLL(j, Rows::GROUP)
                store(to + c * rows.size + d + j * LANES, rows.at(first_cell + c, d, j));
    }
    return {to, rows.size};
}

// to[dimension][cell], for a block. `scratch` holds LANES keys.
template <class Rows> void transpose_keys(Rows keys, float *scratch, float *to) {
    for (int first = 0; first < BLOCK; first += LANES) {
        to_floats(keys, first, LANES, scratch);
        const char *rows[LANES];
        UNROLL(c, LANES) rows[c] = (const char *)(scratch + c * keys.size);
        for (int d = 0; d < keys.size; d += 4) {
            Word four[4];
            load_transposed(four, rows, d * sizeof(float));
            UNROLL(j, 4) store(to + (d + j) * BLOCK + first, four[j]);
        }
    }
}

using ScoreTile = Float[GROUP_QUERIES][CELL_VECTORS];

// score_block sums dimension d in lane d % LANES, and then adds the lanes up by a tree, whose
// leaves are lanes 0, 2, 1, 3, 4, 6, … This gives the subtree over COUNT leaves from `first` on.
template <int COUNT>
INLINE void score_subtree(ScoreTile &sums, int first, const float *keys, const float *q, int size) {
    if constexpr (COUNT == 1) {
        const int lane = (first & ~3) | (first & 1) << 1 | (first & 2) >> 1;
        UNROLL(i, GROUP_QUERIES)
            UNROLL(v, CELL_VECTORS) sums[i][v] = Float{};
        if (size < LANES) __builtin_unreachable();
        for (int d = 0; d < size; d += LANES)
            UNROLL(v, CELL_VECTORS)
                UNROLL(i, GROUP_QUERIES)
                    sums[i][v] = fma(load<Float>(keys + (d + lane) * BLOCK + v * LANES),
                                     splat(q[(d + lane) * GROUP_QUERIES + i]), sums[i][v]);
    } else {
        ScoreTile earlier;
        score_subtree<COUNT / 2>(earlier, first, keys, q, size);
        asm("" : "+m"(earlier));  // it waits in memory, or the inner loop would spill
        score_subtree<COUNT / 2>(sums, first + COUNT / 2, keys, q, size);
        UNROLL(i, GROUP_QUERIES)
            UNROLL(v, CELL_VECTORS) sums[i][v] += earlier[i][v];
    }
}

// Where dimension d of query i lies: queries come in groups, each ordered by dimension.
INLINE int grouped_index(int i, int d, int size) {
    return (i / GROUP_QUERIES * size + d) * GROUP_QUERIES + i % GROUP_QUERIES;
}

// Scores whole groups of queries against a block of transposed keys.
inline void score_groups(const float *keys, const float *q, int size, int queries, float *scores) {
    for (int first = 0; first < queries; first += GROUP_QUERIES) {
        for (int c = 0; c < BLOCK; c += CELL_VECTORS * LANES) {
            ScoreTile sums;
            score_subtree<LANES>(sums, 0, keys + c, q + first * size, size);
            UNROLL(i, GROUP_QUERIES)
                UNROLL(v, CELL_VECTORS)
                    store(scores + (first + i) * SCORE_STRIDE + c + v * LANES, sums[i][v]);
        }
    }
}

}  // namespace
}  // namespace draftscope
