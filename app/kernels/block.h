// What the unpackers share: reading a block of a panel (formats.h), for a vector of rows at once.
//
// A part is 32 columns, and its weights are scale × (q − ZERO_POINT) + min. An unpacker turns
// ggml's own bit layout into these bytes and scales. Word numbers count from the first whole word
// of ggml's block.
#pragma once

#include "formats.h"
#include "simd.h"

namespace draftscope {
namespace {

struct Scales {
    Float scale[2], min[2];  // the second of each is for types with a scale per 16 columns
};

template <Type TYPE_, int MAX_, int ZERO_POINT_, bool HAS_MIN_ = false, int SCALES_ = 1>
struct Block {
    static constexpr Format FORMAT = *format_of(TYPE_);
    static constexpr bool IS_FLOAT = FORMAT.columns < 32, HAS_MIN = HAS_MIN_;
    static constexpr int MAX = MAX_, SCALES = SCALES_, PARTS = FORMAT.columns / (IS_FLOAT ? 8 : 32);
    static constexpr int ZERO_POINT = MAX == SIGNED ? SIGNED_ZERO_POINT : ZERO_POINT_;
    // Word j of each half of a part holds its columns 4j to 4j + 3. Where the bits lie otherwise,
    // it holds j, j + 4, j + 8 and j + 12, and the activations are put in that order.
    static constexpr bool IS_TRANSPOSED = false;
    // Most unpackers are compiled once for each part, so that their shifts are constants.
    static constexpr bool IS_COMPILED_BY_PART = true;

    const char *data;

    INLINE Block(const char *block) : data(block) {}

    INLINE Word word(int index) const {
        return load<Word>(data + LANES * (FORMAT.odd_bytes() + 4 * index));
    }
    INLINE Word byte(int index) const { return word(index / 4) >> (index % 4 * 8) & 0xff; }
    INLINE Float odd_half() const { return load_halves(data); }
    INLINE Float half(int index) const { return low_halves(word(index / 2) >> (index % 2 * 16)); }

    // Four words whose low nibbles are columns 0 to 15, and whose high ones are the rest.
    INLINE void nibbles(int first, Word (&q)[8]) const {
        UNROLL(j, 8) q[j] = bits<4>(word(first + j % 4), j / 4 * 4);
    }

    // COUNT bits of every byte, taken from bit `from` and put at bit TO.
    template <int COUNT, int TO = 0> static INLINE Word bits(Word x, int from) {
        return (from >= TO ? x >> (from - TO) : x << (TO - from)) &
               (0x01010101u * ((1 << COUNT) - 1) << TO);
    }

    // Byte i of each lane gets that lane's byte Bi, or zero for NONE.
    static constexpr uint32_t NONE = 0x80;
    template <uint32_t B0, uint32_t B1, uint32_t B2, uint32_t B3> static INLINE Word pick(Word x) {
        Word from = {};
        UNROLL(lane, LANES)
            from[lane] = (B0 | B1 << 8 | B2 << 16 | B3 << 24) + lane % 4 * 0x04040404;
        return shuffle_bytes(x, from);
    }

    // For an index that is known when compiling.
    static INLINE Word byte_of(Word x, int index) {
        return index == 0   ? x & 0xff
               : index == 1 ? pick<1, NONE, NONE, NONE>(x)
               : index == 2 ? pick<2, NONE, NONE, NONE>(x)
                            : x >> 24;
    }

    // The four lowest fields of WIDTH bits, one in each byte.
    template <int WIDTH> static INLINE Word spread(Word x) {
        constexpr uint32_t TWO = (1 << 2 * WIDTH) - 1, ONE = ((1 << WIDTH) - 1) * 0x00010001;
        x = (x & TWO) | (x << (16 - 2 * WIDTH) & TWO << 16);
        return (x & ONE) | (x << (8 - WIDTH) & ONE << 8);
    }

    // The four nibbles of the low or the high half, one in each byte.
    static INLINE Word spread_nibbles(Word x, int high) {
        x = high ? pick<2, NONE, 3, NONE>(x) : pick<0, NONE, 1, NONE>(x);
        return (x | x << 4) & 0x0f0f0f0f;
    }
};

}  // namespace
}  // namespace draftscope
