// The unpackers (block.h) of IQ1, IQ2 and IQ3, whose bits are indices into a codebook (codebook.h).
//
// Each byte of a vector looks up one entry. What comes back is a rank for each column, in a nibble.
// With the column's sign as its top bit, that nibble picks the weight from a table of 16.
#pragma once

#include "block.h"
#include "codebook.h"

namespace draftscope {
namespace {

struct Planes {  // numbers of 16 bits, one for each byte of a vector
    Word low, high;
};

template <int COUNT> struct BlockEntries { Planes of[COUNT]; };

// A vector of 16-bit entries. Plain loads are about as quick as the gather instruction,
// which is several times slower on Zen, and on Intel's cores that are patched against Downfall.
INLINE Word gather(const uint16_t *table, const uint16_t *indices) {
    using Eight = uint16_t __attribute__((vector_size(16)));
    Eight pieces[LANES / 4];
    UNROLL(p, LANES / 4) {
        pieces[p] = Eight{table[indices[8 * p]]};
        UNROLL_FOR(int i = 1; i < 8; i++) {
            pieces[p][i] = table[indices[8 * p + i]];
            asm("" : IN_VECTOR_REGISTER(pieces[p]));  // or the compiler joins them by shifts
        }
    }
    return gather128([&](int p) { return pieces + p; });
}

// Replaces each index with its entry.
__attribute__((noinline)) inline void gather_entries(const Codebook &codebook, Planes *planes,
                                                     int count) {
    constexpr int MOST = 16;
    alignas(64) uint16_t numbers[MOST][2][2 * LANES];  // the even bytes', then the odd bytes'
    for (int i = 0; i < count; i++) {
        const auto [low, high] = planes[i];
        store(numbers[i][0], (low & 0x00ff00ff) | (high << 8 & 0xff00ff00));
        store(numbers[i][1], (low >> 8 & 0x00ff00ff) | (high & 0xff00ff00));
    }
    for (int i = 0; i < count; i++) {
        Word entries[2];
        UNROLL(j, 2) entries[j] = gather(codebook.entries, numbers[i][j]);
        planes[i] = {(entries[0] & 0x00ff00ff) | (entries[1] << 8 & 0xff00ff00),
                     (entries[0] >> 8 & 0x00ff00ff) | (entries[1] & 0xff00ff00)};
    }
}

// A whole block is looked up before any of it is multiplied, so that the loads overlap.
template <int ENTRIES, int COUNT, class B>
INLINE BlockEntries<COUNT> look_up_entries(const B &block) {
    const Codebook &codebook = codebook_of(B::FORMAT.type);
    BlockEntries<COUNT> found;
#if defined(KERNELS_avx512vnni)
    if (__builtin_cpu_supports("avx512vbmi")) {
        UNROLL_BY(2) for (int i = 0; i < COUNT; i++) {
            const auto [low, high] = block.indices(i);
            found.of[i] = {
                (Word)permute_table<ENTRIES>(codebook.planes[0], (Native)low, (Native)high),
                (Word)permute_table<ENTRIES>(codebook.planes[1], (Native)low, (Native)high)};
        }
        return found;
    }
#endif
    UNROLL(i, COUNT) found.of[i] = block.indices(i);
    gather_entries(codebook, found.of, COUNT);
    return found;
}

// ZERO_POINT is the largest magnitude, so that every weight is unsigned.
template <Type TYPE, int ZERO_POINT, int SCALES = 1>
struct CodebookBlock : Block<TYPE, 2 * ZERO_POINT, ZERO_POINT, false, SCALES> {
    using Base = Block<TYPE, 2 * ZERO_POINT, ZERO_POINT, false, SCALES>;
    using Base::Base;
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

    // IQ3: four entries make half a part.
    static INLINE void fill_part(const BlockEntries<16> &entries, int part, Word signs,
                                 const Weights &weights, Word (&q)[8]) {
        const Planes *halves = entries.of + 2 * part;
        UNROLL(h, 2) fill_half(h, halves[h].low, halves[h].high, signs, weights, q);
    }

    // IQ1 and IQ2: four entries make a part.
    static INLINE void fill_part(const BlockEntries<8> &entries, int part, Word signs,
                                 const Weights &weights, Word (&q)[8]) {
        const auto [low, high] = entries.of[part];
        const Word halves[2] = {Base::template pick<0, NONE, 1, NONE>(low) |
                                    Base::template pick<NONE, 0, NONE, 1>(high),
                                Base::template pick<2, NONE, 3, NONE>(low) |
                                    Base::template pick<NONE, 2, NONE, 3>(high)};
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

struct IQ2_XXS : CodebookBlock<Type::IQ2_XXS, 43> {
    const Float d = odd_half() / 8;
    const BlockEntries<8> entries = look_up_entries<256, 8>(*this);

    INLINE Planes indices(int part) const { return {word(2 * part), Word{}}; }

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        const Word signs_and_scale = word(2 * part + 1);
        fill_part(entries, part, with_eighth_signs(spread<7>(signs_and_scale)), IQ2_WEIGHTS, q);
        return {{d * odd_number(signs_and_scale >> 28)}, {}};
    }
};

struct IQ2_XS : CodebookBlock<Type::IQ2_XS, 43, 2> {
    const Float d = odd_half() / 8;
    const BlockEntries<8> entries = look_up_entries<512, 8>(*this);

    // A part has four times 16 bits: an index of 9, and 7 signs. This gives byte B of each.
    template <int B> INLINE Word bytes_of(int part) const {
        return pick<B, B + 2, NONE, NONE>(word(2 * part)) |
               pick<NONE, NONE, B, B + 2>(word(2 * part + 1));
    }

    INLINE Planes indices(int part) const {
        return {bytes_of<0>(part), bits<1>(bytes_of<1>(part), 0)};
    }

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        fill_part(entries, part, with_eighth_signs(bits<7>(bytes_of<1>(part), 1)), IQ2_WEIGHTS, q);
        const Word scales = byte(64 + part);
        return {{d * odd_number(scales & 15), d * odd_number(scales >> 4)}, {}};
    }
};

struct IQ2_S : CodebookBlock<Type::IQ2_S, 43, 2> {
    const Float d = odd_half() / 8;
    const BlockEntries<8> entries = look_up_entries<1024, 8>(*this);

    INLINE Planes indices(int part) const { return {word(part), spread<2>(byte(64 + part))}; }

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        fill_part(entries, part, word(8 + part), IQ2_WEIGHTS, q);
        const Word scales = byte(72 + part);
        return {{d * odd_number(scales & 15), d * odd_number(scales >> 4)}, {}};
    }
};

struct IQ3_XXS : CodebookBlock<Type::IQ3_XXS, 62> {
    // 62 ± (4, 12, 20, 28, 36, 44, 52, 62)
    static constexpr int8_t WEIGHTS[16] = {66, 74, 82, 90, 98, 106, 114, 124,
                                           58, 50, 42, 34, 26, 18,  10,  0};
    const Float d = odd_half() / 4;
    const BlockEntries<16> entries = look_up_entries<256, 16>(*this);

    INLINE Planes indices(int half_part) const { return {word(half_part), Word{}}; }

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        const Word signs_and_scale = word(16 + part);
        fill_part(entries, part, with_eighth_signs(spread<7>(signs_and_scale)), WEIGHTS, q);
        return {{d * odd_number(signs_and_scale >> 28)}, {}};
    }
};

struct IQ3_S : CodebookBlock<Type::IQ3_S, 15> {
    // 15 ± (1, 3, … 15)
    static constexpr int8_t WEIGHTS[16] = {16, 18, 20, 22, 24, 26, 28, 30,
                                           14, 12, 10, 8,  6,  4,  2,  0};
    const Float d = odd_half();
    const BlockEntries<16> entries = look_up_entries<512, 16>(*this);

    // A nibble has four indices' ninth bits. The product spreads them over four bytes.
    INLINE Planes indices(int half_part) const {
        const Word ninth_bits = word(16 + half_part / 8) >> half_part % 8 * 4 & 15;
        return {word(half_part), ninth_bits * 0x00204081 & 0x01010101};
    }

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        fill_part(entries, part, word(18 + part), WEIGHTS, q);
        return {{d * odd_number(word(26) >> 4 * part & 15)}, {}};
    }
};

// 9 + 8 × ((−1, 0, 1) ± 1/8). Here a sign is that of the eighth, and groups of columns share it.
constexpr int8_t IQ1_WEIGHTS[16] = {2, 10, 18, 0, 0, 0, 0, 0, 0, 8, 16};

struct IQ1_S : CodebookBlock<Type::IQ1_S, 9> {
    const Float d = odd_half() / 8;
    const BlockEntries<8> entries = look_up_entries<2048, 8>(*this);

    // A part's 16 further bits are four indices' top 3, a scale of 3, and a sign.
    INLINE Word further(int part) const { return word(8 + part / 2) >> part % 2 * 16; }
    INLINE Planes indices(int part) const { return {word(part), spread<3>(further(part))}; }

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        fill_part(entries, part, (Word)((Int)(further(part) << 16) >> 31), IQ1_WEIGHTS, q);
        return {{d * odd_number(further(part) >> 12 & 7)}, {}};
    }
};

struct IQ1_M : CodebookBlock<Type::IQ1_M, 9, 2> {
    // The block's scale is the top nibbles of the four 16-bit words of small scales.
    const Float d = low_halves((word(12) >> 12 & 0x000f) | (word(12) >> 24 & 0x00f0) |
                               (word(13) >> 4 & 0x0f00) | (word(13) >> 16 & 0xf000)) /
                    8;
    const BlockEntries<8> entries = look_up_entries<2048, 8>(*this);

    // Each index has a further nibble: its top 3 bits, and a sign.
    INLINE Word further(int part) const {
        return spread_nibbles(word(8 + part / 2) >> part % 2 * 16, 0);
    }
    INLINE Planes indices(int part) const { return {word(part), bits<3>(further(part), 0)}; }

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        fill_part(entries, part, (Word)((Bytes)further(part) > 7), IQ1_WEIGHTS, q);
        const Word scales = word(12 + part / 4) >> (part / 2 % 2 * 16 + part % 2 * 6);
        return {{d * odd_number(scales & 7), d * odd_number(scales >> 3 & 7)}, {}};
    }
};

}  // namespace
}  // namespace draftscope
