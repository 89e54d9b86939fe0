// Vectors, and the thin layer that each instruction set supplies.
#pragma once

#include <cstdint>
#include <cstring>

#define INLINE inline __attribute__((always_inline))
// Loops whose arrays must live in registers. UNROLL(i, n) counts i from 0 to n − 1.
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(GCC unroll count)
#define UNROLL_FOR(...) UNROLL_BY(16) for (__VA_ARGS__)
#define UNROLL(index, count) UNROLL_FOR(int index = 0; index < (count); index++)

namespace draftscope {
namespace {  // each instruction set's copy stays private to its object file

#if defined(__aarch64__)
#define IN_VECTOR_REGISTER "+w"  // an asm operand
constexpr int LANES = 4;
#elif defined(KERNELS_avx512vnni)
#define IN_VECTOR_REGISTER "+v"
constexpr int LANES = 16;
#else
#define IN_VECTOR_REGISTER "+x"
constexpr int LANES = 8;
#endif

using Float = float __attribute__((vector_size(4 * LANES)));
using Int = int32_t __attribute__((vector_size(4 * LANES)));
using Word = uint32_t __attribute__((vector_size(4 * LANES)));
using Bytes = uint8_t __attribute__((vector_size(4 * LANES)));

template <class T> INLINE T load(const void *from) {
    T value;
    memcpy(&value, from, sizeof value);
    return value;
}
template <class T> INLINE void store(void *to, T value) { memcpy(to, &value, sizeof value); }
INLINE Float splat(float x) { return x - Float{}; }
INLINE Float to_float(Word x) { return __builtin_convertvector((Int)x, Float); }

// __builtin_prefetch's locality. On Zen 4, bursts into L1 made Q8_0 up to 1.6 times as slow.
constexpr int INTO_L2 = 2;

// One token's share of a product: 32 quantised columns, or 8 columns for float weights.
struct Activation {
    union {
        int32_t q[8];  // four signed bytes each, within ±127
        float x[8];
    };
    float scale;
    union {  // for all 32 columns, or for each half where the weights have a scale per 16
        int32_t bias[2];  // DOT_ORIGIN − (the weights' zero point) × Σq
        float sum[2];     // scale × Σq, for weights that have a minimum
    };
};

// In place of an upper bound on unsigned weights: they are signed, and use the whole byte.
constexpr int SIGNED = -1;

}  // namespace
}  // namespace draftscope

#if defined(__aarch64__)
#include "simd_neon.h"
#else
#include "simd_x86.h"
#endif
