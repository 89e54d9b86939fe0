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
    bool has_byte_dot_products;  // as one instruction; without, 16-bit pairs multiply faster
    // Packs up to `panel_rows` consecutive rows, and fills the panel by repeating the last.
    void (*pack)(const Format &format, const char *rows, int count, size_t stride, size_t bytes,
                 char *panel, uintptr_t ahead);
    Kernel matmul;       // MUL_MAT and MUL_MAT_ID
    Kernel attention;    // FLASH_ATTN_EXT
    Kernel delta_net;    // GATED_DELTA_NET
    Kernel convolution;  // SSM_CONV
    Kernel scale_rows;   // MUL by one number for each row
    // A vision encoder's (encoder.h).
    Kernel dense_matmul, dense_f32_matmul;  // MUL_MAT by 16-bit floats or Q8_0, and by F32
    Kernel dense_attention;                 // FLASH_ATTN_EXT without a mask
    Kernel rowwise;                         // NORM, ADD, MUL, CLAMP, GELU and GEGLU
    // Writes a delta net head's state as it was after the first `tokens` of its record.
    void (*replay_head)(const float *record, int size, int tokens, float *state);
};

// The best that this processor runs, up to the one named `cap` if that is not empty. May be null.
const Kernels *best_kernels(const char *cap);

// Weights that were packed at load carry this in Tensor::extra.
constexpr uintptr_t PACKED = 0x70616e65;

// A gated product is a MUL_MAT or MUL_MAT_ID with a second matrix, of the same type and shape. Its
// result is activation(gate × x) × (weights × x). op_params names the activation by its GluOp.
constexpr int GATE_SOURCE = 3, GATE_ACTIVATION_PARAM = 15;

// A GATED_DELTA_NET may be given a place for its final states, and a journal (journal.h) with a row
// for each sequence and head. That row is a record: the head's state before the pass's last tokens,
// and then each of those tokens' decay, key and delta. op_params says how many tokens.
constexpr int FINAL_STATE_SOURCE = 6, JOURNAL_SOURCE = 7, JOURNAL_TOKENS_PARAM = 15;

constexpr int64_t record_floats(int64_t head_size, int64_t tokens) {
    return head_size * (head_size + 3 * tokens);
}

// An encoder's products and rowwise operations may have followers, as their last sources: nodes
// that work in place on the result, and are applied to each piece of it while that is in the cache.
constexpr int FIRST_FOLLOWER_SOURCE = 7;

constexpr int DENSE_BLOCK = 256;  // columns that share a step (dense_tile.h), and the largest head

constexpr int MOST_TAPS = 8;  // of a convolution

// The entry of an attention's op_params that holds 1 + the position of its first cell. ggml leaves
// it zero, and then the cell's index stands in for its position.
constexpr int FIRST_POSITION_PARAM = 15;

template <class T> constexpr T ceil_div(T count, T unit) { return (count + unit - 1) / unit; }
template <class T> constexpr T round_up(T count, T unit) { return ceil_div(count, unit) * unit; }

}  // namespace draftscope
