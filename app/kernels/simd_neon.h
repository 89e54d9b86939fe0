// The layer for NEON with dotprod or i8mm. simd.h includes it, and simd_x86.h documents each name.
#pragma once

#include <arm_neon.h>

namespace draftscope {
namespace {

// Of 32 registers, two vectors of rows take 16 for a part's weights.
constexpr int VECTORS = 2;
constexpr int QUERIES_AT_ONCE = 4;
constexpr int DENSE_ROWS = 8, DENSE_VECTORS = 2;
constexpr int SIGNED_ZERO_POINT = 0;
constexpr int TOKENS_AT_ONCE = 2;
constexpr uint32_t DOT_ORIGIN = 0;
constexpr bool TAKES_WHOLE_BYTES = false;

INLINE Float load_halves(const void *from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
INLINE Float low_halves(Word x) { return vcvt_f32_f16((float16x4_t)vmovn_u32((uint32x4_t)x)); }
INLINE Word load_shorts(const void *from) { return (Word)vmovl_u16(load<uint16x4_t>(from)); }
INLINE Word load_bytes(const void *from) {
    return (Word)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<uint32_t>(from)))));
}
INLINE Word load_signed_bytes(const void *from) {
    return (Word)vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<uint32_t>(from)))));
}
INLINE Float splat_half(const void *from) {
    return vcvt_f32_f16((float16x4_t)vdup_n_u16(load<uint16_t>(from)));
}
template <class At> INLINE Word gather128(At at) { return load<Word>(at(0)); }
INLINE Float sum_of_pieces(const Float (&x)[1]) { return x[0]; }
INLINE Float fma(Float a, Float b, Float c) { return vfmaq_f32(c, a, b); }
INLINE Float larger(Float a, Float b) { return vmaxq_f32(a, b); }
INLINE Float square_root(Float x) { return vsqrtq_f32(x); }
constexpr bool HAS_PAIRS = false;
template <bool PAIRED> INLINE Word add_products(Word sums, Word a, Word b) {
    static_assert(!PAIRED);
    return (Word)fma((Float)a, (Float)b, (Float)sums);
}
INLINE Word shuffle_bytes(Word x, Word from) {
    return (Word)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)from);
}
INLINE Word look_up(const int8_t (&table)[16], Word nibbles) {
    return shuffle_bytes(load<Word>(table), nibbles);
}

template <int BITS> INLINE void zip(Word a, Word b, Word &low, Word &high) {
    if constexpr (BITS == 32) {
        low = (Word)vzip1q_u32((uint32x4_t)a, (uint32x4_t)b),
        high = (Word)vzip2q_u32((uint32x4_t)a, (uint32x4_t)b);
    } else {
        low = (Word)vzip1q_u64((uint64x2_t)a, (uint64x2_t)b),
        high = (Word)vzip2q_u64((uint64x2_t)a, (uint64x2_t)b);
    }
}

INLINE float quantise32(const float *x, int32_t (&q)[8], int (&sums)[2]) {
    float32x4_t v[8], top = vdupq_n_f32(0);
    UNROLL(i, 8) top = vmaxq_f32(top, vabsq_f32(v[i] = vld1q_f32(x + 4 * i)));
    float largest = vmaxvq_f32(top), inverse = largest > 1e-36f ? 127 / largest : 0;
    UNROLL(half, 2) {
        int16x4_t n[4];
        UNROLL(i, 4) n[i] = vqmovn_s32(vcvtnq_s32_f32(vmulq_n_f32(v[4 * half + i], inverse)));
        int8x16_t bytes =
            vcombine_s8(vqmovn_s16(vcombine_s16(n[0], n[1])), vqmovn_s16(vcombine_s16(n[2], n[3])));
        store(q + 4 * half, bytes);
        sums[half] = vaddlvq_s8(bytes);
    }
    return largest;
}

// Unsigned weights stay below 128, so both instructions can read all weights as signed.
template <int MAX> struct Multiplier {
    Word w[VECTORS][8];

#if defined(KERNELS_i8mm)
    // smmla multiplies 2 tokens by 2 rows over 8 columns: w[j] gets rows 0 and 1, w[j + 1] rows 2
    // and 3.
    INLINE void prepare() {
        UNROLL(v, VECTORS)
            UNROLL_FOR(int j = 0; j < 8; j += 2)
                zip<32>(w[v][j], w[v][j + 1], w[v][j], w[v][j + 1]);
    }

    template <int FIRST, int COUNT, int T>
    INLINE void add_dots(Word (&sums)[T][VECTORS], const Activation *a) const {
        Word x[COUNT / 2];
        UNROLL_FOR(int j = 0; j < COUNT; j += 4)
            zip<64>(load<Word>(a[0].q + FIRST + j), load<Word>(a[T - 1].q + FIRST + j), x[j / 2],
                    x[j / 2 + 1]);
        UNROLL(v, VECTORS) {
            int32x4_t rows[2] = {};
            UNROLL(j, COUNT)
                rows[j % 2] =
                    vmmlaq_s32(rows[j % 2], (int8x16_t)x[j / 2], (int8x16_t)w[v][FIRST + j]);
            Word tokens[2];
            zip<64>((Word)rows[0], (Word)rows[1], tokens[0], tokens[1]);
            UNROLL(t, T) sums[t][v] += tokens[t];
        }
    }
#else
    INLINE void prepare() {}

    template <int FIRST, int COUNT, int T>
    INLINE void add_dots(Word (&sums)[T][VECTORS], const Activation *a) const {
        UNROLL_FOR(int j = FIRST; j < FIRST + COUNT; j += 4) {
            UNROLL(t, T) {
                int8x16_t x = load<int8x16_t>(a[t].q + j);
                UNROLL(v, VECTORS) {
                    int32x4_t sum =
                        vdotq_laneq_s32((int32x4_t)sums[t][v], (int8x16_t)w[v][j], x, 0);
                    sum = vdotq_laneq_s32(sum, (int8x16_t)w[v][j + 1], x, 1);
                    sum = vdotq_laneq_s32(sum, (int8x16_t)w[v][j + 2], x, 2);
                    sums[t][v] = (Word)vdotq_laneq_s32(sum, (int8x16_t)w[v][j + 3], x, 3);
                }
            }
        }
    }
#endif
};

}  // namespace
}  // namespace draftscope
