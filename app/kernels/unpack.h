// One unpacker (block.h) for each weight type. Those with codebooks are in unpack_codebooks.h.
#pragma once

#include "block.h"
#include "unpack_codebooks.h"

namespace draftscope {
namespace {

struct Q8_0 : Block<Type::Q8_0, SIGNED, 0> {
    INLINE Scales unpack(int, Word (&q)[8]) const {
        UNROLL(j, 8) q[j] = word(j);
        return {{odd_half()}, {}};
    }
};

struct Q4_0 : Block<Type::Q4_0, 15, 8> {
    INLINE Scales unpack(int, Word (&q)[8]) const {
        nibbles(0, q);
        return {{odd_half()}, {}};
    }
};

struct Q4_1 : Block<Type::Q4_1, 15, 0, true> {
    INLINE Scales unpack(int, Word (&q)[8]) const {
        nibbles(1, q);
        return {{half(0)}, {half(1)}};
    }
};

// Bit c of `high` is the fifth bit of column c. The product spreads four bits over four bytes.
INLINE void add_fifth_bits(Word high, Word (&q)[8]) {
    UNROLL(j, 8) q[j] |= (high >> 4 * j & 15) * 0x02040810 & 0x10101010;
}

struct Q5_0 : Block<Type::Q5_0, 31, 16> {
    INLINE Scales unpack(int, Word (&q)[8]) const {
        nibbles(1, q);
        add_fifth_bits(word(0), q);
        return {{odd_half()}, {}};
    }
};

struct Q5_1 : Block<Type::Q5_1, 31, 0, true> {
    INLINE Scales unpack(int, Word (&q)[8]) const {
        nibbles(2, q);
        add_fifth_bits(word(1), q);
        return {{half(0)}, {half(1)}};
    }
};

struct Q2_K : Block<Type::Q2_K, 3, 0, true, 2> {
    const Float d = half(40), negative_dmin = -half(41);

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        UNROLL(j, 8) q[j] = bits<2>(word(4 + part / 4 * 8 + j), part % 4 * 2);
        Scales s;
        UNROLL(h, 2) {
            s.scale[h] = d * to_float(byte(2 * part + h) & 15);
            s.min[h] = negative_dmin * to_float(byte(2 * part + h) >> 4);
        }
        return s;
    }
};

struct Q3_K : Block<Type::Q3_K, 7, 4, false, 2> {
    const Float d = odd_half();

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        UNROLL(j, 8)
            q[j] = bits<2>(word(8 + part / 4 * 8 + j), part % 4 * 2) | bits<1, 2>(word(j), part);
        Scales s{};
        UNROLL(h, 2) {
            int i = 2 * part + h;
            Word low = byte(96 + i % 8) >> (i / 8 * 4) & 15,
                 high = byte(104 + i % 4) >> (i / 4 * 2) & 3;
            s.scale[h] = d * to_float((low | high << 4) - 32);
        }
        return s;
    }
};

// Q4_K and Q5_K: words 1 to 3 hold eight scales and eight minimums, of 6 bits each.
template <Type TYPE, int MAX> struct BlockWithMins : Block<TYPE, MAX, 0, true> {
    using Block<TYPE, MAX, 0, true>::Block;

    const Float d = this->half(0), negative_dmin = -this->half(1);
    const Word scales[2] = {this->word(1) & 0x3f3f3f3f,
                            (this->word(3) & 0x0f0f0f0f) | (this->word(1) >> 2 & 0x30303030)},
               mins[2] = {this->word(2) & 0x3f3f3f3f,
                          (this->word(3) >> 4 & 0x0f0f0f0f) | (this->word(2) >> 2 & 0x30303030)};

    // `unit` is what a step of the part's small scale is worth.
    INLINE Scales k_scales(int part, Float unit) const {
        return {{unit * to_float(this->byte_of(scales[part / 4], part % 4))},
                {negative_dmin * to_float(this->byte_of(mins[part / 4], part % 4))}};
    }
};

struct Q4_K : BlockWithMins<Type::Q4_K, 15> {
    const Float sixteenth_of_d = d / 16;

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        if (TAKES_WHOLE_BYTES && part % 2) {  // high nibbles can stay where they are
            UNROLL(j, 8) q[j] = bits<4, 4>(word(4 + part / 2 * 8 + j), 4);
            return k_scales(part, sixteenth_of_d);
        }
        UNROLL(j, 8) q[j] = bits<4>(word(4 + part / 2 * 8 + j), part % 2 * 4);
        return k_scales(part, d);
    }
};

struct Q5_K : BlockWithMins<Type::Q5_K, 31> {
    INLINE Scales unpack(int part, Word (&q)[8]) const {
        UNROLL(j, 8)
            q[j] =
                bits<4>(word(12 + part / 2 * 8 + j), part % 2 * 4) | bits<1, 4>(word(4 + j), part);
        return k_scales(part, d);
    }
};

struct Q6_K : Block<Type::Q6_K, 63, 32, false, 2> {
    const Float d = odd_half();

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        int low = part / 4 * 16 + part % 2 * 8, high = 32 + part / 4 * 8;
        UNROLL(j, 8)
            q[j] =
                bits<4>(word(low + j), part % 4 / 2 * 4) | bits<2, 4>(word(high + j), part % 4 * 2);
        Scales s{};
        UNROLL(h, 2) {
            Word at_top = word(48 + part / 2) << (24 - 8 * (part % 2 * 2 + h));
            s.scale[h] = d * to_float((Word)((Int)at_top >> 24));
        }
        return s;
    }
};

constexpr int8_t IQ4_VALUES[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};

struct IQ4_NL : Block<Type::IQ4_NL, SIGNED, 0> {
    INLINE Scales unpack(int, Word (&q)[8]) const {
        nibbles(0, q);
        UNROLL(j, 8) q[j] = look_up(IQ4_VALUES, q[j]);
        return {{odd_half()}, {}};
    }
};

struct IQ4_XS : Block<Type::IQ4_XS, SIGNED, 0> {
    const Float d = half(0);

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        nibbles(2 + 4 * part, q);
        UNROLL(j, 8) q[j] = look_up(IQ4_VALUES, q[j]);
        Word low = word(1) >> 4 * part & 15, high = word(0) >> (16 + 2 * part) & 3;
        return {{d * to_float((low | high << 4) - 32)}, {}};
    }
};

struct TQ1_0 : Block<Type::TQ1_0, 2, 1> {
    const Float d = odd_half();

    // A byte holds five ternary digits, as a fraction of 256.
    static INLINE Word digits(Word x, int place) {
        constexpr uint8_t POWERS[] = {1, 3, 9, 27, 81};
        const Bytes fraction = (Bytes)x * POWERS[place];
        return (Word)(-(fraction > 85) - (fraction > 170));
    }

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        UNROLL(j, 8) {
            const int at = 8 * part + j;
            q[j] = at < 40   ? digits(word(at % 8), at / 8)
                   : at < 60 ? digits(word(8 + at % 4), (at - 40) / 4)
                             : digits(word(12), at - 60);
        }
        return {{d}, {}};
    }
};

struct TQ2_0 : Block<Type::TQ2_0, 3, 1> {
    const Float d = odd_half();

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        UNROLL(j, 8) q[j] = bits<2>(word(part / 4 * 8 + j), part % 4 * 2);
        return {{d}, {}};
    }
};

struct Q1_0 : Block<Type::Q1_0, 2, 1> {
    static constexpr bool IS_TRANSPOSED = true;
    const Float d = odd_half();

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        UNROLL(j, 8) q[j] = bits<1, 1>(spread_nibbles(word(part), j / 4), j % 4);
        return {{d}, {}};
    }
};

struct Q2_0 : Block<Type::Q2_0, 3, 1> {
    static constexpr bool IS_TRANSPOSED = true;
    const Float d = odd_half();

    INLINE Scales unpack(int part, Word (&q)[8]) const {
        UNROLL(j, 8) q[j] = bits<2>(word(2 * part + j / 4), j % 4 * 2);
        return {{d}, {}};
    }
};

// 12 + 2 × E2M1
constexpr int8_t FP4_VALUES[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

struct MXFP4 : Block<Type::MXFP4, 24, 12> {
    INLINE Scales unpack(int, Word (&q)[8]) const {
        nibbles(0, q);
        UNROLL(j, 8) q[j] = look_up(FP4_VALUES, q[j]);
        Word e = load_bytes(data);  // the scale is 2^(e − 128), which is subnormal for e < 2
        return {{(Float)(e < 2 ? (e + 1) << 21 : (e - 1) << 23)}, {}};
    }
};

// E4M3's bits, moved to a half's places, give a value that is 256 times too small.
INLINE Float e4m3_magnitude(Word byte) { return 256 * low_halves((byte & 0x7f) << 7); }

struct NVFP4 : Block<Type::NVFP4, 24, 12, false, 2> {
    INLINE Scales unpack(int part, Word (&q)[8]) const {
        UNROLL(j, 8)
            q[j] =
                look_up(FP4_VALUES, bits<4>(word(1 + 4 * part + j / 4 * 2 + j % 2), j / 2 % 2 * 4));
        Scales s{};
        UNROLL(h, 2) {
            const Word scale = byte(2 * part + h);
            s.scale[h] =
                scale == 0x7f ? Float{} : e4m3_magnitude(scale) / 2;  // ggml reads NaN as 0
        }
        return s;
    }
};

struct F8_E4M3 : Block<Type::F8_E4M3, 0, 0> {
    INLINE Float column(int index) const {
        return (Float)((Word)e4m3_magnitude(byte(index)) | byte(index) >> 7 << 31);
    }
};

struct F16 : Block<Type::F16, 0, 0> {
    INLINE Float column(int index) const { return half(index); }
};

struct BF16 : Block<Type::BF16, 0, 0> {
    INLINE Float column(int index) const {
        return (Float)(index % 2 ? word(index / 2) & 0xffff0000 : word(index / 2) << 16);
    }
};

struct F32 : Block<Type::F32, 0, 0> {
    INLINE Float column(int index) const { return (Float)word(index); }
};

template <class... Blocks> struct Unpackers {
    // Calls `use` with a null pointer to the type's unpacker.
    template <class Use> static void with(Type type, Use use) {
        (void)((type == Blocks::FORMAT.type && (use((Blocks *)nullptr), true)) || ...);
    }
};
using AllUnpackers = Unpackers<Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL,
                               IQ4_XS, IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S, TQ1_0,
                               TQ2_0, Q1_0, Q2_0, MXFP4, NVFP4, F8_E4M3, F16, BF16, F32>;

}  // namespace
}  // namespace draftscope
