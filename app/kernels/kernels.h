// What one instruction set offers. isa.cpp is compiled once for each, and dispatch.cpp picks one.
#pragma once

#include "formats.h"
#include "ggml_abi.h"

namespace draftscope {

struct Thread {
    int index, count;
    char *work;  // shared by the operation's threads
    void (*wait_for_all)(void *pool);
    void *pool;

    void barrier() const { wait_for_all(pool); }
};

struct Kernel {
    size_t (*work_size)(const Tensor &op, int threads);
    void (*compute)(Tensor &op, const Thread &thread);  // called by every thread
};

struct Kernels {
    const char *name;
    int lanes, panel_rows;
    // Packs up to `panel_rows` consecutive rows, and fills the panel by repeating the last.
    void (*pack)(const Format &format, const char *rows, int count, size_t row_bytes, char *panel);
    Kernel matmul;     // MUL_MAT and MUL_MAT_ID
    Kernel attention;  // FLASH_ATTN_EXT
};

// The best that this processor runs, up to the one named `cap` if that is not empty. May be null.
const Kernels *best_kernels(const char *cap);

// Weights that were packed at load carry this in Tensor::extra.
constexpr uintptr_t PACKED = 0x70616e65;

// The entry of an attention's op_params that holds 1 + the position of its first cell. ggml leaves
// it zero, and then the cell's index stands in for its position.
constexpr int FIRST_POSITION_PARAM = 15;

template <class T> constexpr T ceil_div(T count, T unit) { return (count + unit - 1) / unit; }
template <class T> constexpr T round_up(T count, T unit) { return ceil_div(count, unit) * unit; }

}  // namespace draftscope
