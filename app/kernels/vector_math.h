// Functions of whole vectors that several kernels use.
#pragma once

#include <initializer_list>
#include <type_traits>

#include "simd.h"

namespace draftscope {
namespace {

// Element i of each 128-bit piece of the result is the sum of that piece of x[i].
INLINE Float sum_within_pieces(const Float (&x)[4]) {
    Word low, high;
    Float pairs[2];
    UNROLL(i, 2) {
        zip<32>((Word)x[2 * i], (Word)x[2 * i + 1], low, high);
        pairs[i] = (Float)low + (Float)high;
    }
    zip<64>((Word)pairs[0], (Word)pairs[1], low, high);
    return (Float)low + (Float)high;
}

// Combines all the lanes, four at a time at first.
template <class Vector, class Combine> INLINE auto reduce_lanes(Vector x, Combine combine) {
    typedef std::decay_t<decltype(x[0])> Four __attribute__((vector_size(16)));
    Four four = load<Four>(&x);
    UNROLL_FOR(int p = 1; p < LANES / 4; p++) four = combine(four, load<Four>((char *)&x + 16 * p));
    return combine(combine(four[0], four[1]), combine(four[2], four[3]));
}

// e^x for x ≤ 0, to 2e-7: 2^n × a polynomial in x − n ln 2. Below −80 it gives e^−80.
INLINE Float exponential(Float x) {
    constexpr float ROUND = 0x1.8p23f;  // adding this leaves the nearest integer in the low bits
    x = x < -80 ? splat(-80) : x;
    const Float shifted = fma(x, splat(1.44269504f), splat(ROUND));
    const Float r = fma(shifted - ROUND, splat(-0.69314718f), x);
    Float y = splat(1 / 720.f);
    UNROLL_FOR(float c : {1 / 120.f, 1 / 24.f, 1 / 6.f, .5f, 1.f, 1.f}) y = fma(y, r, splat(c));
    return y * (Float)(((Word)shifted + 127) << 23);
}

INLINE Float hyperbolic_tangent(Float x) {
    const Float e = exponential(x < 0 ? 2 * x : -2 * x), magnitude = (1 - e) / (1 + e);
    return x < 0 ? -magnitude : magnitude;
}

INLINE Float sigmoid(Float x) {
    const Float e = exponential(x < 0 ? x : -x);
    return (x < 0 ? e : splat(1)) / (1 + e);
}

// GELU's form with tanh is x × sigmoid(2 √(2/π) (x + 0.044715 x³)).
INLINE Float gelu(Float x) { return x * sigmoid(1.59576912f * x * (1 + 0.044715f * x * x)); }

}  // namespace
}  // namespace draftscope
