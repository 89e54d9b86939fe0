// Which nodes of a vision encoder's graph get the kernels that are made for it.
//
// They round differently from a language model's, so they run only when they are asked for.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels.h"

namespace draftscope {
namespace {

// Every instruction set's vectors fit into this many floats a whole number of times.
constexpr int WIDEST_VECTOR = 16;

bool has_rows_of(Type type, const Tensor *tensor) {
    return tensor && tensor->type == type && tensor->nb[0] == (type == Type::F32 ? 4 : 2);
}

bool is_contiguous_floats(const Tensor &x) {
    return has_rows_of(Type::F32, &x) && x.nb[1] == x.ne[0] * x.nb[0] &&
           x.nb[2] == x.ne[1] * x.nb[1] && x.nb[3] == x.ne[2] * x.nb[2];
}

bool has_float_rows(const Tensor *x) {
    return has_rows_of(Type::F32, x) || has_rows_of(Type::F16, x) || has_rows_of(Type::BF16, x);
}

bool is_dense_matmul(const Tensor &op) {
    const Tensor &weights = *op.src[0];
    const bool is_readable = has_float_rows(&weights) || weights.type == Type::Q8_0;
    return is_readable && weights.extra != PACKED && weights.ne[0] > 0 &&
           weights.ne[2] * weights.ne[3] == 1 && has_float_rows(op.src[1]) &&
           is_contiguous_floats(op);
}

bool is_dense_attention(const Tensor &op) {
    const Tensor &q = *op.src[0], &k = *op.src[1], &v = *op.src[2];
    float scale, soft_cap;
    memcpy(&scale, op.op_params, 4), memcpy(&soft_cap, op.op_params + 2, 4);
    const bool is_plain = std::count(op.src + 3, op.src + 6, nullptr) == 3;  // no mask, no sinks
    return is_plain && scale > 0 && soft_cap == 0 &&
           std::all_of(op.src, op.src + 3, has_float_rows) &&
           std::max(k.ne[0], v.ne[0]) <= DENSE_BLOCK && k.ne[1] > 0 && k.ne[2] == v.ne[2] &&
           k.ne[3] == q.ne[3] && v.ne[3] == q.ne[3];
}

// Whether each float of the result depends only on the operands' floats in the same place.
bool is_elementwise(const Tensor &op) {
    const bool is_gelu = op.op == Op::UNARY && UnaryOp(op.op_params[0]) == UnaryOp::GELU,
               is_geglu = op.op == Op::GLU && GluOp(op.op_params[0]) == GluOp::GEGLU && op.src[1];
    return op.op == Op::ADD || op.op == Op::MUL || op.op == Op::CLAMP || is_gelu || is_geglu;
}

bool is_rowwise(const Tensor &op) {
    const auto fits = [&](const Tensor *x) {
        return !x || (is_contiguous_floats(*x) && x->ne[0] == op.ne[0] &&
                      (x->ne[1] * x->ne[2] * x->ne[3] == 1 || std::equal(op.ne, op.ne + 4, x->ne)));
    };
    return (is_elementwise(op) || op.op == Op::NORM) && op.ne[0] % WIDEST_VECTOR == 0 &&
           fits(&op) && fits(op.src[0]) && fits(op.src[1]);
}

// Null for a node that is left to a language model's kernels, or to stock.
const Kernel *encoder_kernel_for(const Tensor &op, const Kernels &kernels) {
    switch (op.op) {
    case Op::MUL_MAT:
        if (!is_dense_matmul(op)) return nullptr;
        return op.src[0]->type == Type::F32 ? &kernels.dense_f32_matmul : &kernels.dense_matmul;
    case Op::FLASH_ATTN_EXT: return is_dense_attention(op) ? &kernels.dense_attention : nullptr;
    default: return is_rowwise(op) ? &kernels.rowwise : nullptr;
    }
}

}  // namespace
}  // namespace draftscope
