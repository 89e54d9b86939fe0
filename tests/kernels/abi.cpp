// Holds ggml_abi.h and formats.h against llama.cpp's own headers. It passes by compiling and exiting 0.
#define GGML_COMMON_DECL_CPP
#include <cstring>
#include <type_traits>

#include "formats.h"
#include "ggml-common.h"
#include "traits.h"

using namespace draftscope;

#define SAME_FIELD(Ours, ours, Theirs, theirs) \
    static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && sizeof(Ours::ours) == sizeof(Theirs::theirs));
#define TENSOR(field) SAME_FIELD(Tensor, field, ggml_tensor, field)
#define PARAMS(field) SAME_FIELD(ComputeParams, field, ggml_compute_params, field)
#define TRAITS(field) SAME_FIELD(TypeTraits, field, ggml_type_traits, field)
#define BUFFER_TYPE(field) SAME_FIELD(BufferType, field, ggml_backend_buffer_type_i, field)
#define BUFFER(field) SAME_FIELD(Buffer, field, ggml_backend_buffer_i, field)
#define OP(name) static_assert(int(Op::name) == GGML_OP_##name);
#define TYPE(name) static_assert(int(Type::name) == GGML_TYPE_##name);
#define BLOCK(name, Block, COLUMNS) \
    TYPE(name) static_assert(format_of(Type::name)->bytes == sizeof(Block) && format_of(Type::name)->columns == COLUMNS);

TENSOR(type) TENSOR(buffer) TENSOR(ne) TENSOR(nb) TENSOR(op) TENSOR(op_params) TENSOR(src) TENSOR(view_src)
TENSOR(flags) TENSOR(data) TENSOR(extra)
PARAMS(ith) PARAMS(nth) PARAMS(wdata) PARAMS(threadpool)
TRAITS(to_float)
BUFFER_TYPE(get_name) BUFFER_TYPE(alloc_buffer) BUFFER_TYPE(get_alignment) BUFFER_TYPE(get_alloc_size) BUFFER_TYPE(is_host)
SAME_FIELD(BufferType, device, ggml_backend_buffer_type, device)
SAME_FIELD(BufferType, context, ggml_backend_buffer_type, context)
static_assert(sizeof(BufferType) == sizeof(ggml_backend_buffer_type));
BUFFER(free_buffer) BUFFER(clear) BUFFER(memset_tensor) BUFFER(set_tensor) BUFFER(get_tensor) BUFFER(cpy_tensor)
SAME_FIELD(Buffer, buft, ggml_backend_buffer, buft)
OP(NONE) OP(MUL_MAT) OP(MUL_MAT_ID) OP(GET_ROWS) OP(SET_ROWS) OP(FLASH_ATTN_EXT)
OP(MUL) OP(CONCAT) OP(CPY) OP(RESHAPE) OP(VIEW) OP(PERMUTE) OP(TRANSPOSE) OP(SSM_CONV) OP(GATED_DELTA_NET) OP(GLU)
OP(ADD) OP(NORM) OP(CLAMP) OP(UNARY)
static_assert(int(UnaryOp::GELU) == GGML_UNARY_OP_GELU && MOST_SOURCES == GGML_MAX_SRC);
static_assert(int(GluOp::GEGLU) == GGML_GLU_OP_GEGLU && int(GluOp::SWIGLU) == GGML_GLU_OP_SWIGLU);
static_assert(TENSOR_FLAG_OUTPUT == GGML_TENSOR_FLAG_OUTPUT);
TYPE(F8_E4M3) TYPE(F32) TYPE(F16) TYPE(BF16) TYPE(I32) TYPE(I64)
BLOCK(Q8_0, block_q8_0, QK8_0) BLOCK(Q4_0, block_q4_0, QK4_0) BLOCK(Q4_1, block_q4_1, QK4_1)
BLOCK(Q5_0, block_q5_0, QK5_0) BLOCK(Q5_1, block_q5_1, QK5_1) BLOCK(Q2_K, block_q2_K, QK_K)
BLOCK(Q3_K, block_q3_K, QK_K) BLOCK(Q4_K, block_q4_K, QK_K) BLOCK(Q5_K, block_q5_K, QK_K)
BLOCK(Q6_K, block_q6_K, QK_K) BLOCK(IQ4_NL, block_iq4_nl, QK4_NL) BLOCK(IQ4_XS, block_iq4_xs, QK_K)
BLOCK(IQ1_S, block_iq1_s, QK_K) BLOCK(IQ1_M, block_iq1_m, QK_K) BLOCK(IQ2_XXS, block_iq2_xxs, QK_K)
BLOCK(IQ2_XS, block_iq2_xs, QK_K) BLOCK(IQ2_S, block_iq2_s, QK_K) BLOCK(IQ3_XXS, block_iq3_xxs, QK_K)
BLOCK(IQ3_S, block_iq3_s, QK_K) BLOCK(TQ1_0, block_tq1_0, QK_K) BLOCK(TQ2_0, block_tq2_0, QK_K)
BLOCK(Q1_0, block_q1_0, QK1_0) BLOCK(Q2_0, block_q2_0, QK2_0)
BLOCK(MXFP4, block_mxfp4, QK_MXFP4) BLOCK(NVFP4, block_nvfp4, QK_NVFP4)
static_assert(std::is_same_v<decltype(ggml_backend_cpu_get_extra_buffer_types()), std::vector<ggml_backend_buffer_type_t> &>);

// A pointer to a virtual method holds its place in the virtual table.
template <class Ours, class Theirs> bool same_slot(Ours ours, Theirs theirs) { return memcmp(&ours, &theirs, sizeof ours) == 0; }

int main() {
    using namespace ggml::cpu;
    return !(same_slot(&TensorTraits::work_size, &tensor_traits::work_size) &&
             same_slot(&TensorTraits::compute_forward, &tensor_traits::compute_forward) &&
             same_slot(&ExtraBufferType::supports_op, &extra_buffer_type::supports_op) &&
             same_slot(&ExtraBufferType::get_tensor_traits, &extra_buffer_type::get_tensor_traits));
}
