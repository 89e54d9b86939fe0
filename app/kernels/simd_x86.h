// The layer for AVX2, AVX-VNNI and AVX-512 VNNI. simd.h includes it.
#pragma once

// GCC 12 mistakes the intrinsics' own undefined vectors for uninitialised ones (its bug 105593).
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace draftscope {
namespace {

#if defined(KERNELS_avx512vnni)

#define X86(name) _mm512_##name
using Native = __m512i;
// Of 32 registers, two vectors of rows take 16 for a part's weights, and share each broadcast.
constexpr int VECTORS = 2;
// A token's products form a chain of 8 instructions. It takes 8 chains to keep both ports busy.
constexpr int TOKENS_AT_ONCE = 4;
constexpr int QUERIES_AT_ONCE = 4;                // attention keeps 4 × 4 sums in registers
constexpr int DENSE_ROWS = 8, DENSE_VECTORS = 3;  // an encoder's tile of sums

INLINE Float load_halves(const void *from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
INLINE Float low_halves(Word x) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((Native)x)); }
INLINE Word load_shorts(const void *from) {
    return (Word)_mm512_cvtepu16_epi32(load<__m256i>(from));
}
INLINE Word load_bytes(const void *from) { return (Word)_mm512_cvtepu8_epi32(load<__m128i>(from)); }
INLINE Word load_signed_bytes(const void *from) {
    return (Word)_mm512_cvtepi8_epi32(load<__m128i>(from));
}
INLINE Float splat_half(const void *from) {
    return _mm512_cvtph_ps(_mm256_set1_epi16(load<int16_t>(from)));
}
INLINE Native repeat128(const void *from) { return _mm512_broadcast_i32x4(load<__m128i>(from)); }

template <class At> INLINE Word gather128(At at) {
    Native x = _mm512_castsi128_si512(load<__m128i>(at(0)));
    x = _mm512_inserti32x4(x, load<__m128i>(at(1)), 1);
    x = _mm512_inserti32x4(x, load<__m128i>(at(2)), 2);
    return (Word)_mm512_inserti32x4(x, load<__m128i>(at(3)), 3);
}

// Piece p of the result is the sum of the 128-bit pieces of x[p].
INLINE Float sum_of_pieces(const Float (&x)[4]) {
    auto halve = [](Float a, Float b) -> Float {
        return _mm512_shuffle_f32x4(a, b, 0x88) + _mm512_shuffle_f32x4(a, b, 0xdd);
    };
    return halve(halve(x[0], x[1]), halve(x[2], x[3]));
}

#else

#define X86(name) _mm256_##name
using Native = __m256i;
// Of 16 registers, one vector of rows takes 8 for a part's weights.
constexpr int VECTORS = 1;
constexpr int TOKENS_AT_ONCE = 1;                 // more only spill registers
constexpr int QUERIES_AT_ONCE = 3;                // attention keeps 3 × 4 sums in registers
constexpr int DENSE_ROWS = 6, DENSE_VECTORS = 2;  // an encoder's tile of sums

INLINE Float load_halves(const void *from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
INLINE Float low_halves(Word x) {
    Native low = (Native)(x & 0xffff);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}
INLINE Word load_shorts(const void *from) {
    return (Word)_mm256_cvtepu16_epi32(load<__m128i>(from));
}
INLINE Word load_bytes(const void *from) {
    return (Word)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(from)));
}
INLINE Word load_signed_bytes(const void *from) {
    return (Word)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(from)));
}
INLINE Float splat_half(const void *from) {
    return _mm256_cvtph_ps(_mm_set1_epi16(load<int16_t>(from)));
}
INLINE Native repeat128(const void *from) {
    return _mm256_broadcastsi128_si256(load<__m128i>(from));
}

template <class At> INLINE Word gather128(At at) {
    return (Word)_mm256_inserti128_si256(_mm256_castsi128_si256(load<__m128i>(at(0))),
                                         load<__m128i>(at(1)), 1);
}

INLINE Float sum_of_pieces(const Float (&x)[2]) {
    return _mm256_permute2f128_ps(x[0], x[1], 0x20) + _mm256_permute2f128_ps(x[0], x[1], 0x31);
}

#endif

INLINE Float fma(Float a, Float b, Float c) { return X86(fmadd_ps)(a, b, c); }
INLINE Float larger(Float a, Float b) { return X86(max_ps)(a, b); }  // NaN if b is
INLINE Float square_root(Float x) { return X86(sqrt_ps)(x); }

constexpr bool HAS_PAIRS = true;  // whether pairs of 16-bit integers multiply faster than floats
// Each lane holds a float, or else a pair, whose two products are added to a 32-bit integer.
template <bool PAIRED> INLINE Word add_products(Word sums, Word a, Word b) {
    if (!PAIRED) return (Word)fma((Float)a, (Float)b, (Float)sums);
#if defined(KERNELS_avx2)
    sums += (Word)_mm256_madd_epi16((Native)a, (Native)b);
#else
    sums = (Word)X86(dpwssd_epi32)((Native)sums, (Native)a, (Native)b);
#endif
    asm("" : IN_VECTOR_REGISTER(sums));  // or the compiler copies a tile's sums, and spills them
    return sums;
}

// Byte i of the result is the byte of x's 128-bit piece that byte i of `from` names; zero for 0x80.
INLINE Word shuffle_bytes(Word x, Word from) {
    return (Word)X86(shuffle_epi8)((Native)x, (Native)from);
}
INLINE Word look_up(const int8_t (&table)[16], Word nibbles) {
    return shuffle_bytes((Word)repeat128(table), nibbles);
}

#if defined(KERNELS_avx512vnni)
// Byte i gets table[byte i of low + 256 × byte i of high]. It needs VBMI, which is written as
// assembly so that the compiler uses it nowhere else: Cascade Lake has VNNI without it.
template <int ENTRIES> INLINE Native permute_table(const uint8_t *table, Native low, Native high) {
    if constexpr (ENTRIES == 128) {
        Native found = load<Native>(table);
        asm("vpermt2b %2, %1, %0" : "+v"(found) : "v"(low), "m"(*(const Native *)(table + 64)));
        return found;
    } else {
        const __mmask64 is_upper =
            ENTRIES == 256 ? _mm512_movepi8_mask(low)
                           : _mm512_test_epi8_mask(high, _mm512_set1_epi8(ENTRIES / 512));
        return _mm512_mask_blend_epi8(is_upper, permute_table<ENTRIES / 2>(table, low, high),
                                      permute_table<ENTRIES / 2>(table + ENTRIES / 2, low, high));
    }
}
#endif

// Interleaves elements of 32 or 64 bits, within each 128-bit piece.
template <int BITS> INLINE void zip(Word a, Word b, Word &low, Word &high) {
    Native x = (Native)a, y = (Native)b;
    low = (Word)(BITS == 64 ? X86(unpacklo_epi64)(x, y) : X86(unpacklo_epi32)(x, y));
    high = (Word)(BITS == 64 ? X86(unpackhi_epi64)(x, y) : X86(unpackhi_epi32)(x, y));
}

// Rounds 32 floats to bytes. Returns their largest magnitude, and the sum of each half's bytes.
// Magnitudes are compared as integers, so that a NaN wins and reaches the result.
INLINE float quantise32(const float *x, int32_t (&q)[8], int (&sums)[2]) {
    __m256 v[4];
    __m256i top = _mm256_setzero_si256(), n[4];
    UNROLL(i, 4) {
        v[i] = _mm256_loadu_ps(x + 8 * i);
        top = _mm256_max_epi32(
            top, _mm256_and_si256(_mm256_castps_si256(v[i]), _mm256_set1_epi32(INT32_MAX)));
    }
    __m128i four = _mm_max_epi32(_mm256_castsi256_si128(top), _mm256_extracti128_si256(top, 1));
    four = _mm_max_epi32(four, _mm_shuffle_epi32(four, 0x4e));
    float largest =
        _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epi32(four, _mm_shuffle_epi32(four, 0xb1))));
    __m256 inverse = _mm256_set1_ps(largest > 1e-36f ? 127 / largest : 0);
    UNROLL(i, 4) n[i] = _mm256_cvtps_epi32(v[i] * inverse);
    __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(n[0], n[1]), _mm256_packs_epi32(n[2], n[3]));
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    store(q, bytes);
    __m256i eights = _mm256_sad_epu8(bytes ^ _mm256_set1_epi8(-128), _mm256_setzero_si256());
    sums[0] = int(eights[0] + eights[1]) - 16 * 128;
    sums[1] = int(eights[2] + eights[3]) - 16 * 128;
    return largest;
}

#if defined(KERNELS_avx2)

constexpr int SIGNED_ZERO_POINT = 0;
constexpr uint32_t DOT_ORIGIN = 0;
constexpr bool TAKES_WHOLE_BYTES = false;

// A part's weights, ready to multiply. They are at most MAX, or SIGNED.
template <int MAX> struct Multiplier {
    Word w[VECTORS][8];

    INLINE void prepare() {}

    // sums[t][v] += words FIRST to FIRST + COUNT of vector v, times those of token t.
    template <int FIRST, int COUNT, int T>
    INLINE void add_dots(Word (&sums)[T][VECTORS], const Activation *a) const {
        // vpmaddubsw adds two products in 16 bits, and RUN of its results still fit there.
        constexpr int FIT = MAX == SIGNED || MAX > 64 ? 1
                            : MAX > 32                ? 2
                            : MAX > 16                ? 4
                                                      : 8,
                      RUN = FIT < COUNT ? FIT : COUNT;
        UNROLL_FOR(int j = FIRST; j < FIRST + COUNT; j += RUN) {
            Native pairs[T];
            UNROLL_FOR(int i = j; i < j + RUN; i++) {
                UNROLL(t, T) {
                    Native weights = (Native)w[0][i], x = _mm256_set1_epi32(a[t].q[i]);
                    // Its first operand is unsigned, so signed weights hand their signs to the
                    // token.
                    Native product = MAX == SIGNED
                                         ? _mm256_maddubs_epi16(_mm256_abs_epi8(weights),
                                                                _mm256_sign_epi8(x, weights))
                                         : _mm256_maddubs_epi16(weights, x);
                    pairs[t] = i == j ? product : _mm256_add_epi16(pairs[t], product);
                    asm("" : "+x"(pairs[t]));  // a sum that the compiler regroups spills registers
                }
            }
            UNROLL(t, T) {
                sums[t][0] += (Word)_mm256_madd_epi16(pairs[t], _mm256_set1_epi16(1));
                asm("" : "+x"(sums[t][0]));
            }
        }
    }
};

#else

constexpr int SIGNED_ZERO_POINT = 128;    // vpdpbusd takes unsigned weights
constexpr bool TAKES_WHOLE_BYTES = true;  // whatever their MAX
// Dot products start from the bits of the float 1.5 × 2²³, which then reads as that plus the dot.
// That spares them a conversion (tile.h).
constexpr uint32_t DOT_ORIGIN = 0x4b400000;

template <int MAX> struct Multiplier {
    Word w[VECTORS][8];

    INLINE void prepare() {
        if constexpr (MAX == SIGNED) {
            UNROLL(v, VECTORS)
                UNROLL(j, 8) w[v][j] ^= 0x80808080;
        }
    }

    template <int FIRST, int COUNT, int T>
    INLINE void add_dots(Word (&sums)[T][VECTORS], const Activation *a) const {
        UNROLL_FOR(int j = FIRST; j < FIRST + COUNT; j++) {
            UNROLL(t, T) {
                Native x = X86(set1_epi32)(a[t].q[j]);
                UNROLL(v, VECTORS)
                    sums[t][v] = (Word)X86(dpbusd_epi32)((Native)sums[t][v], (Native)w[v][j], x);
            }
        }
    }
};

#endif

}  // namespace
}  // namespace draftscope
