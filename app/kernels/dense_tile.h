// The tile loop of a vision encoder, whose products have hundreds of tokens and so wait for
// arithmetic, not for memory. Its matrix products and both halves of its attention use it.
//
// An operand is cut into blocks of columns, and a block is held as 32-bit words. A word is one
// float, or a pair of 16-bit integers, which x86 multiplies twice as fast. Pairs count in steps
// that the block's Euclidean norm sets, so no dot product can overflow (Cauchy-Schwarz), and the
// rounding is about as fine as F16's.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels.h"
#include "pack_panel.h"
#include "vector_math.h"

namespace draftscope {
namespace {

// A tile is DENSE_ROWS rows, whose words are broadcast, times a panel with a row in each lane.
constexpr int DENSE_LANES = DENSE_VECTORS * LANES;

template <bool PAIRED> struct Words {
    static constexpr int count(int columns) { return PAIRED ? (columns + 1) / 2 : columns; }
    // round_block writes whole vectors.
    static constexpr int room(int columns) { return round_up(count(columns), LANES); }

    // For a block's norm and largest magnitude, or for a vector of each.
    template <class T> static INLINE T step(T norm, T largest) {
        constexpr float NORM = 46300;  // √2³¹, less what rounding can add
        const T least = largest * (1.f / INT16_MAX) + 1e-30f, wanted = norm * (1 / NORM);
        return wanted < least ? least : wanted;  // a NaN wins, and reaches the result
    }

    static INLINE Word pair(Float low, Float high, Float inverse_step) {
        const Float round = splat(0x1.8p23f);  // leaves the nearest integer in the low bits
        const Word a = (Word)fma(low, inverse_step, round),
                   b = (Word)fma(high, inverse_step, round);
        return (a & 0xffff) | b << 16;
    }

    static INLINE Float value(Word sums) { return PAIRED ? to_float(sums) : (Float)sums; }
};

// Of so many columns; for Q8_0, of their whole blocks.
constexpr int bytes_of(Type type, int columns) {
    return type == Type::Q8_0 ? columns / 32 * 34 : columns * (type == Type::F32 ? 4 : 2);
}

template <Type TYPE> INLINE Float load_floats(const char *row, int column) {
    const char *from = row + bytes_of(TYPE, column);
    if constexpr (TYPE == Type::F32) return load<Float>(from);
    else if constexpr (TYPE == Type::F16) return load_halves(from);
    else if constexpr (TYPE == Type::BF16) return (Float)(load_shorts(from) << 16);
    else return splat_half(from) * to_float(load_signed_bytes(from + 2 + column % 32));
}

// Turns up to DENSE_BLOCK columns into words, and returns their step. A pair is a column of the
// block's first half and the same column of its second.
template <bool PAIRED, Type TYPE> float round_block(const char *from, int columns, uint32_t *to) {
    alignas(64) float scratch[DENSE_BLOCK + 2 * LANES];
    float *const x = PAIRED ? scratch : (float *)to;
    Float squares = {}, largest = {};
    const auto take = [&](int column, Float values) {
        store(x + column, values);
        squares = fma(values, values, squares);
        largest = larger(largest, (Float)((Word)values & INT32_MAX));
    };
    int column = 0;
    for (; column + LANES <= columns; column += LANES) take(column, load_floats<TYPE>(from, column));
    if (TYPE != Type::Q8_0 && column < columns) {
        char last[sizeof(Float)] = {};
        memcpy(last, from + bytes_of(TYPE, column), bytes_of(TYPE, columns - column));
        take(column, load_floats<TYPE>(last, 0));
        column += LANES;
    }
    if (!PAIRED) return 1;
    store(x + column, Float{});
    const float step = Words<PAIRED>::step(
        __builtin_sqrtf(reduce_lanes(squares, [](auto a, auto b) { return a + b; })),
        reduce_lanes(largest, [](auto a, auto b) { return a > b ? a : b; }));
    const Float inverse = splat(1 / step);
    for (int at = 0, half = Words<PAIRED>::count(columns); at < half; at += LANES)
        store(to + at,
              Words<PAIRED>::pair(load<Float>(x + at), load<Float>(x + half + at), inverse));
    return step;
}

template <bool PAIRED> auto block_rounder(Type type) {
    return type == Type::F32    ? round_block<PAIRED, Type::F32>
           : type == Type::F16  ? round_block<PAIRED, Type::F16>
           : type == Type::BF16 ? round_block<PAIRED, Type::BF16>
                                : round_block<PAIRED, Type::Q8_0>;
}

// to[word][row] = from[row][word], for LANES rows, and for `words` rounded up to four.
inline void transpose_words(const void *from, size_t from_stride, int words, void *to,
                            size_t to_stride) {
    const char *rows[LANES];
    UNROLL(row, LANES) rows[row] = (const char *)from + 4 * row * from_stride;
    for (int word = 0; word < words; word += 4) {
        Word four[4];
        load_transposed(four, rows, 4 * word);
        UNROLL(j, 4) store((char *)to + 4 * (word + j) * to_stride, four[j]);
    }
}

// Makes a panel, words[word][lane], of one block of `count` rows. The last row fills it up.
template <bool PAIRED>
void round_panel(Type type, const char *rows, size_t stride, int count, int columns,
                 uint32_t *words, float *steps) {
    const auto round = block_rounder<PAIRED>(type);
    constexpr int ROOM = Words<PAIRED>::room(DENSE_BLOCK);
    alignas(64) uint32_t rounded[LANES][ROOM];
    for (int first = 0; first < DENSE_LANES; first += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            const char *row = rows + std::min(first + lane, count - 1) * stride;
            for (int at = 0; at < bytes_of(type, columns); at += 64)  // the row's next block
                __builtin_prefetch((const void *)((uintptr_t)row + bytes_of(type, columns) + at),
                                   0, INTO_L2);
            steps[first + lane] = round(row, columns, rounded[lane]);
        }
        transpose_words(rounded, ROOM, Words<PAIRED>::count(columns), words + first, DENSE_LANES);
    }
}

// Calls use(row, vector, dot products in steps) for a tile. Its rows lie `stride` words apart.
template <bool PAIRED, class Use>
INLINE void dense_tile(const uint32_t *rows, size_t stride, const uint32_t *panel, int words,
                       Use use) {
    Word sums[DENSE_ROWS][DENSE_VECTORS];
    UNROLL(r, DENSE_ROWS)
        UNROLL(v, DENSE_VECTORS) sums[r][v] = Word{};
    if (words < 1) __builtin_unreachable();
    UNROLL_BY(1) for (int word = 0; word < words; word++, panel += DENSE_LANES) {
        Word lanes[DENSE_VECTORS];
        UNROLL(v, DENSE_VECTORS) lanes[v] = load<Word>(panel + v * LANES);
        UNROLL(r, DENSE_ROWS) {
            const Word row = Word{} + load<uint32_t>(rows + r * stride + word);
            UNROLL(v, DENSE_VECTORS) sums[r][v] = add_products<PAIRED>(sums[r][v], lanes[v], row);
        }
    }
    UNROLL(r, DENSE_ROWS)
        UNROLL(v, DENSE_VECTORS) use(r, v, Words<PAIRED>::value(sums[r][v]));
}

}  // namespace
}  // namespace draftscope
