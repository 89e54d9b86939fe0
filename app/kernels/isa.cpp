// The kernels for one instruction set. build.py compiles this once for each, and sets ISA.
#include "attention.h"
#include "convolution.h"
#include "delta_net.h"
#include "dense_attention.h"
#include "dense_matmul.h"
#include "matmul.h"

#define QUOTED(name) #name
#define NAME_OF(name) QUOTED(name)

namespace draftscope {
namespace {

#if defined(KERNELS_avx2)
constexpr bool HAS_BYTE_DOT_PRODUCTS = false;
#else
constexpr bool HAS_BYTE_DOT_PRODUCTS = true;
#endif

size_t no_work_buffer(const Tensor &, int) { return 0; }

// Weighs each expert's output. Stock does such a MUL one float at a time; the bits are the same.
void scale_rows(Tensor &op, const Thread &thread) {
    const int64_t rows = op.ne[1] * op.ne[2] * op.ne[3], width = op.ne[0];
    for (int64_t row = rows * thread.index / thread.count;
         row < rows * (thread.index + 1) / thread.count; row++) {
        const float *from = (const float *)op.src[0]->data + row * width,
                    factor = ((const float *)op.src[1]->data)[row];
        float *to = (float *)op.data + row * width;
        for (int64_t at = 0; at < width; at += LANES)
            store(to + at, load<Float>(from + at) * factor);
    }
}

}  // namespace

extern const Kernels ISA;
const Kernels ISA = {NAME_OF(ISA),
                     LANES,
                     PANEL_ROWS,
                     HAS_BYTE_DOT_PRODUCTS,
                     pack_panel,
                     kernel_for<Matmul>(),
                     kernel_for<Attention>(),
                     kernel_for<DeltaNet>(),
                     {no_work_buffer, convolve},
                     {no_work_buffer, scale_rows},
                     kernel_for<DenseMatmul<HAS_PAIRS>>(),
                     kernel_for<DenseMatmul<false>>(),
                     kernel_for<DenseAttention<HAS_PAIRS>>(),
                     {no_work_buffer, compute_rows},
                     replay_head};

}  // namespace draftscope
