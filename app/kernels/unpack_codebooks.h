// The unpackers (block.h) of IQ1, IQ2 and IQ3, whose bits are indices into a codebook (codebook.h).
//
// Each byte of a vector looks up one entry. What comes back is a rank for each column, in a nibble.
// With the column's sign as its top bit, that nibble picks the weight from a table of 16.
#pragma once

#include "block.h"
#include "codebook.h"

namespace draftscope {
namespace {

struct Entries {  // one for each byte of a vector
    Word low_bytes, high_bytes;
};

// An index is a byte of `low`, plus 256 times that byte of `high`.
INLINE Entries gather_entries(const Codebook &codebook, Word low, Word high) {
    uint16_t even[2 * LANES], odd[2 * LANES];
    store(even, (low & 0x00ff00ff) | (high << 8 & 0xff00ff00));
    store(odd, (low >> 8 & 0x00ff00ff) | (high & 0xff00ff00));
    asm("" : "+m"(even), "+m"(odd));  // loading an index is quicker than extracting it
    Word pairs[2];  // two entries' low bytes, then their high bytes
    UNROLL(i, 2)
        pairs[i] = gather<2>(codebook.words, even + i) | gather<2>(codebook.words, odd + i) << 8;
    return {(pairs[0] & 0xffff) | pairs[1] << 16, pairs[0] >> 16 | (pairs[1] & 0xffff0000)};
}

#if defined(KERNELS_avx512vnni)

// Out of line, so that processors with VBMI do not pay for its registers.
__attribute__((noinline, cold)) Entries gather_without_vbmi(const Codebook &codebook, Word low,
                                                            Word high) {
    return gather_entries(codebook, low, high);
}

template <int COUNT> INLINE Entries look_up_entries(const Codebook &codebook, Word low, Word high) {
    if (!__builtin_cpu_supports("avx512vbmi")) return gather_without_vbmi(codebook, low, high);
    return {(Word)permute_table<COUNT>(codebook.planes[0], (Native)low, (Native)high),
            (Word)permute_table<COUNT>(codebook.planes[1], (Native)low, (Native)high)};
}

#else

template <int> INLINE Entries look_up_entries(const Codebook &codebook, Word low, Word high) {
    return gather_entries(codebook, low, high);
}

#endif

// ZERO_POINT is the largest magnitude, so that every weight is unsigned.
template <Type TYPE, int ENTRIES, int ZERO_POINT, int SCALES = 1>
struct CodebookBlock : Block<TYPE, 2 * ZERO_POINT, ZERO_POINT, false, SCALES> {
    using Base = Block<TYPE, 2 * ZERO_POINT, ZERO_POINT, false, SCALES>;
    using Base::NONE;
    using Weights = int8_t[16];  // by sign and rank
    static constexpr bool IS_TRANSPOSED = true, IS_COMPILED_BY_PART = false;

    // Half a part. Each byte of `first` has the ranks of its group's columns 0 and 1, and of
    // `second` those of 2 and 3. Bit c of `signs` is the sign of the part's column c.
    static INLINE void fill_half(int half, Word first, Word second, Word signs,
                                 const Weights &weights, Word (&q)[8]) {
        constexpr int8_t A = 0x08, B = -0x80, AB = A | B;  // the top bits of a byte's nibbles
        static constexpr int8_t SIGN_BITS[2][16] = {
            {0, A, B, AB, 0, A, B, AB, 0, A, B, AB, 0, A, B, AB},
            {0, 0, 0, 0, A, A, A, A, B, B, B, B, AB, AB, AB, AB}};
        signs = Base::spread_nibbles(signs, half);
        UNROLL(i, 2) {
            const Word nibbles = (i ? second : first) | look_up(SIGN_BITS[i], signs);
            UNROLL(j, 2)
                q[4 * half + 2 * i + j] = look_up(weights, Base::template bits<4>(nibbles, 4 * j));
        }
    }

    // IQ3: four indices make half a part.
    static INLINE void from_entries_of_4(int half, Word low, Word high, Word signs,
                                         const Weights &weights, Word (&q)[8]) {
        const Entries found = look_up_entries<ENTRIES>(codebook_of(TYPE), low, high);
        fill_half(half, found.low_bytes, found.high_bytes, signs, weights, q);
    }

    // IQ1 and IQ2: four indices make a part.
    static INLINE void from_entries_of_8(Word low, Word high, Word signs, const Weights &weights,
                                         Word (&q)[8]) {
        const Entries found = look_up_entries<ENTRIES>(codebook_of(TYPE), low, high);
        const Word halves[2] = {Base::template pick<0, NONE, 1, NONE>(found.low_bytes) |
                                    Base::template pick<NONE, 0, NONE, 1>(found.high_bytes),
                                Base::template pick<2, NONE, 3, NONE>(found.low_bytes) |
                                    Base::template pick<NONE, 2, NONE, 3>(found.high_bytes)};
        UNROLL(h, 2)
            fill_half(h, halves[h] & 0x33333333, halves[h] >> 2 & 0x33333333, signs, weights, q);
    }

    // Each byte has seven signs. The eighth makes the number of minuses even.
    static INLINE Word with_eighth_signs(Word seven) {
        constexpr int8_t ODD = -0x80;
        static constexpr int8_t PARITY[16] = {0,   ODD, ODD, 0,   ODD, 0,   0,   ODD,
                                              ODD, 0,   0,   ODD, 0,   ODD, ODD, 0};
        return seven | look_up(PARITY, (seven ^ seven >> 4) & 0x0f0f0f0f);
    }

    // Every type's small scales stand for odd numbers.
    static INLINE Float odd_number(Word scale) { return to_float(2 * scale + 1); }
};

// 43 ± (8, 25, 43)
constexpr int8_t IQ2_WEIGHTS[16] = {51, 68, 86, 0, 0, 0, 0, 0, 35, 18, 0};

struct IQ2_XXS : CodebookBlock<Type::IQ2_XXS, 256, 43> {
    const Float d = odd_half() / 8;

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        const Word signs_and_scale = word(2 * part + 1);
        from_entries_of_8(word(2 * part), Word{}, with_eighth_signs(spread<7>(signs_and_scale)),
                          IQ2_WEIGHTS, q);
        return {{d * odd_number(signs_and_scale >> 28)}, {}};
    }
};

struct IQ2_XS : CodebookBlock<Type::IQ2_XS, 512, 43, 2> {
    const Float d = odd_half() / 8;

    // Each 16 bits are an index of 9, and 7 signs.
    INLINE Scales unpack(int part, Word (&q)[8]) const {
        const Word first = word(2 * part), second = word(2 * part + 1), scales = byte(64 + part);
        const Word low = pick<0, 2, NONE, NONE>(first) | pick<NONE, NONE, 0, 2>(second),
                   rest = pick<1, 3, NONE, NONE>(first) | pick<NONE, NONE, 1, 3>(second);
        from_entries_of_8(low, bits<1>(rest, 0), with_eighth_signs(bits<7>(rest, 1)), IQ2_WEIGHTS, q);
        return {{d * odd_number(scales & 15), d * odd_number(scales >> 4)}, {}};
    }
};

struct IQ2_S : CodebookBlock<Type::IQ2_S, 1024, 43, 2> {
    const Float d = odd_half() / 8;

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        const Word scales = byte(72 + part);
        from_entries_of_8(word(part), spread<2>(byte(64 + part)), word(8 + part), IQ2_WEIGHTS, q);
        return {{d * odd_number(scales & 15), d * odd_number(scales >> 4)}, {}};
    }
};

struct IQ3_XXS : CodebookBlock<Type::IQ3_XXS, 256, 62> {
    // 62 ± (4, 12, 20, 28, 36, 44, 52, 62)
    static constexpr int8_t WEIGHTS[16] = {66, 74, 82, 90, 98, 106, 114, 124,
                                           58, 50, 42, 34, 26, 18,  10,  0};
    const Float d = odd_half() / 4;

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        const Word signs_and_scale = word(16 + part),
                   signs = with_eighth_signs(spread<7>(signs_and_scale));
        UNROLL(h, 2) from_entries_of_4(h, word(2 * part + h), Word{}, signs, WEIGHTS, q);
        return {{d * odd_number(signs_and_scale >> 28)}, {}};
    }
};

struct IQ3_S : CodebookBlock<Type::IQ3_S, 512, 15> {
    // 15 ± (1, 3, … 15)
    static constexpr int8_t WEIGHTS[16] = {16, 18, 20, 22, 24, 26, 28, 30,
                                           14, 12, 10, 8,  6,  4,  2,  0};
    const Float d = odd_half();

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        // Byte i gets bits i and i + 4 of the ninth bits, at its bits 0 and 4.
        Word ninth_bits = pick<0, 0, NONE, NONE>(word(16 + part / 4) >> part % 4 * 8);
        ninth_bits = (ninth_bits & 0x0055) | (ninth_bits >> 1 & 0x5500);
        ninth_bits |= ninth_bits << 14;
        UNROLL(h, 2)
            from_entries_of_4(h, word(2 * part + h), bits<1>(ninth_bits, 4 * h), word(18 + part),
                              WEIGHTS, q);
        return {{d * odd_number(word(26) >> 4 * part & 15)}, {}};
    }
};

// 9 + 8 × ((−1, 0, 1) ± 1/8). Here a sign is that of the eighth, and groups of columns share it.
constexpr int8_t IQ1_WEIGHTS[16] = {2, 10, 18, 0, 0, 0, 0, 0, 0, 8, 16};

struct IQ1_S : CodebookBlock<Type::IQ1_S, 2048, 9> {
    const Float d = odd_half() / 8;

    // A part's 16 further bits are four indices' top 3, a scale of 3, and a sign.
    INLINE Scales unpack(int part, Word (&q)[8]) const {
        const Word rest = word(8 + part / 2) >> part % 2 * 16, signs = (Word)((Int)(rest << 16) >> 31);
        from_entries_of_8(word(part), spread<3>(rest), signs, IQ1_WEIGHTS, q);
        return {{d * odd_number(rest >> 12 & 7)}, {}};
    }
};

struct IQ1_M : CodebookBlock<Type::IQ1_M, 2048, 9, 2> {
    // The block's scale is the top nibbles of the four 16-bit words of small scales.
    const Float d = low_halves((word(12) >> 12 & 0x000f) | (word(12) >> 24 & 0x00f0) |
                               (word(13) >> 4 & 0x0f00) | (word(13) >> 16 & 0xf000)) / 8;

    // Each index has a further nibble: its top 3 bits, and a sign.
    INLINE Scales unpack(int part, Word (&q)[8]) const {
        const Word rest = spread_nibbles(word(8 + part / 2) >> part % 2 * 16, 0),
                   scales = word(12 + part / 4) >> (part / 2 % 2 * 16 + part % 2 * 6);
        from_entries_of_8(word(part), bits<3>(rest, 0), (Word)((Bytes)rest > 7), IQ1_WEIGHTS, q);
        return {{d * odd_number(scales & 7), d * odd_number(scales >> 3 & 7)}, {}};
    }
};

}  // namespace
}  // namespace draftscope
