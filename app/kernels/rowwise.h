// An encoder's operations on single rows: norms, biases, residuals, activations and clamps.
#pragma once

#include <cmath>

#include "sharing.h"
#include "vector_math.h"

namespace draftscope {
namespace {

// A tensor's rows are counted through its three outer dimensions.
INLINE char *row_of(const Tensor &x, int64_t row) {
    if (x.ne[2] * x.ne[3] == 1) return x.data + row * x.nb[1];
    return x.data + row % x.ne[1] * x.nb[1] + row / x.ne[1] % x.ne[2] * x.nb[2] +
           row / x.ne[1] / x.ne[2] * x.nb[3];
}

// Needs the whole row.
inline void normalise(const Tensor &op, const float *x, float *y) {
    const int64_t width = op.ne[0];
    const auto mean_of = [&](auto term) {
        Float sums = {};
        for (int64_t at = 0; at < width; at += LANES) sums += term(load<Float>(x + at));
        return reduce_lanes(sums, [](auto a, auto b) { return a + b; }) / width;
    };
    const float mean = mean_of([](Float v) { return v; }),
                variance = mean_of([&](Float v) { return (v - mean) * (v - mean); }),
                scale = 1 / sqrtf(variance + load<float>(op.op_params));
    for (int64_t at = 0; at < width; at += LANES)
        store(y + at, (load<Float>(x + at) - mean) * scale);
}

// Computes columns [first, end) of one row of a node. They are whole vectors.
inline void compute_row(const Tensor &op, int64_t row, int64_t first, int64_t end) {
    const auto operand = [&](const Tensor *x) {  // one row may stand for all
        return x ? (const float *)x->data + (x->ne[1] * x->ne[2] * x->ne[3] > 1) * row * x->ne[0]
                 : nullptr;
    };
    const float *a = operand(op.src[0]), *b = operand(op.src[1]);
    float *y = (float *)op.data + row * op.ne[0];
    const auto unary = [&](auto function) {
        for (int64_t at = first; at < end; at += LANES)
            store(y + at, function(load<Float>(a + at)));
    };
    const auto binary = [&](auto function) {
        for (int64_t at = first; at < end; at += LANES)
            store(y + at, function(load<Float>(a + at), load<Float>(b + at)));
    };
    switch (op.op) {
    case Op::NORM: return normalise(op, a, y);
    case Op::ADD: return binary([](Float x, Float z) { return x + z; });
    case Op::MUL: return binary([](Float x, Float z) { return x * z; });
    case Op::UNARY: return unary([](Float x) { return gelu(x); });
    case Op::GLU: return binary([](Float x, Float z) { return gelu(x) * z; });
    default:
        const Float least = splat(load<float>(op.op_params)),
                    most = splat(load<float>(op.op_params + 1));
        unary([&](Float x) { return larger(x < most ? x : most, least); });
    }
}

inline void apply_followers(const Tensor &op, int64_t row, int64_t first, int64_t end) {
    for (int at = FIRST_FOLLOWER_SOURCE; at < MOST_SOURCES && op.src[at]; at++)
        compute_row(*op.src[at], row, first, end);
}

inline void compute_rows(Tensor &op, const Thread &thread) {
    share(op, thread, op.ne[1] * op.ne[2] * op.ne[3], INT32_MAX, [&](int64_t row, int64_t end) {
        for (; row < end; row++) {
            compute_row(op, row, 0, op.ne[0]);
            apply_followers(op, row, 0, op.ne[0]);
        }
    });
}

}  // namespace
}  // namespace draftscope
