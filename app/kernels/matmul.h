// MUL_MAT and MUL_MAT_ID, plain or gated (kernels.h).
//
// The threads quantise each row of the input once, however many experts it meets. Each then goes
// through its run of items. An item is a panel times a tile, which is the tokens that meet one
// matrix.
#pragma once

#include <utility>

#include "pack_panel.h"
#include "sharing.h"
#include "tile.h"
#include "vector_math.h"

namespace draftscope {
namespace {

class Matmul {
  public:
    Arena arena;

    Matmul(const Tensor &op, const Thread &thread)
        : arena(thread.work),
          op_(op),
          weights_(*op.src[0]),
          x_(*op.src[1]),
          gate_(op.src[GATE_SOURCE]),
          thread_(thread),
          format_(*format_of(weights_.type)),
          matrices_(weights_.ne[2] * weights_.ne[3]),
          panels_(ceil_div<int64_t>(weights_.ne[1], PANEL_ROWS)),
          panel_bytes_(PANEL_ROWS * weights_.nb[1]),
          inputs_(x_.ne[1] * x_.ne[2] * x_.ne[3]) {
        AllUnpackers::with(weights_.type, [&](auto *unpacker) {
            using B = std::remove_pointer_t<decltype(unpacker)>;
            activate_ = activate<B>, multiply_ = multiply_tile<B>;
            part_columns_ = B::FORMAT.columns / B::PARTS;
        });
        parts_ = weights_.ne[0] / part_columns_;
        tile_tokens_ = std::clamp<int64_t>(TILE_BYTES / sizeof(Activation) / parts_ / 16 * 16, 32,
                                           TILE_TOKENS);
        const int64_t outputs = op.ne[1] * op.ne[2] * op.ne[3];
        runs_ = arena.take<Runs::Run>(thread.count);
        activations_ = arena.take<Activation>(inputs_ * parts_);
        gathered_ = arena.take_own<Activation>(std::min(outputs, tile_tokens_) * parts_, thread);
        slots_ = arena.take_own<Slot>(outputs, thread);
        tiles_ =
            arena.take_own<Tile>(outputs / tile_tokens_ + std::min(outputs, matrices_), thread);
        ends_ = arena.take_own<int64_t>(matrices_, thread);
        // Packed weights get this room too, since planning a later node may unpack them.
        if (outputs > 2 * tile_tokens_ && matrices_ == 1 && !gate_ &&
            panels_ * panel_bytes_ <= MOST_COPIED_BYTES) {
            char *room = arena.take<char>(panels_ * panel_bytes_);
            if (weights_.extra != PACKED) packed_copy_ = room;
        }
    }

    void run(Tensor &) {
        sort_into_tiles();
        Runs runs(runs_, thread_, tile_count_ * panels_);
        if (packed_copy_) pack_share();
        else if (runs.item < runs.end) Prefetcher::start(rows_of(first_matrix(), runs.item));
        quantise_share();
        thread_.barrier();  // nothing is written before: a gated result may lie on its own input
        if (leaves_experts_out_ && thread_.index == 0) zero_left_out_rows();
        for (int64_t gathered_tile = -1; runs.take();) {
            const Tile &tile = tiles_[runs.item / panels_];
            if (std::exchange(gathered_tile, &tile - tiles_) != &tile - tiles_) gather(tile);
            multiply(tile, runs.item, std::min(runs.item + 1, runs.end - 1));
        }
    }

  private:
    static constexpr int64_t TILE_BYTES = 1 << 20;  // of activations, which should stay in L2
    static constexpr int SLICE_BYTES = 8192;        // of a panel that is packed on the way, in L1
    static constexpr int64_t MOST_COPIED_BYTES = 32 << 20;  // more than an encoder's matrices have

    struct Slot {  // one row of the result
        const Activation *a;
        float *y;
    };
    struct Tile {
        int64_t matrix, first_slot;
        int tokens;
    };

    // Calls use(matrix, slot) for each row of the result. The matrix is −1 for an expert left out.
    template <class Use> void for_each_output(Use use) const {
        const Tensor *experts = op_.op == Op::MUL_MAT_ID ? op_.src[2] : nullptr;
        for (int64_t i3 = 0; i3 < op_.ne[3]; i3++) {
            for (int64_t i2 = 0; i2 < op_.ne[2]; i2++) {
                for (int64_t i1 = 0; i1 < op_.ne[1]; i1++) {
                    const int64_t matrix =
                        experts          ? load<int32_t>(experts->data + i1 * experts->nb[0] +
                                                i2 * experts->nb[1])
                        : matrices_ == 1 ? 0
                                         : i3 / (x_.ne[3] / weights_.ne[3]) * weights_.ne[2] +
                                               i2 / (x_.ne[2] / weights_.ne[2]);
                    const int64_t input =
                        (i3 * x_.ne[2] + i2) * x_.ne[1] + (i1 < x_.ne[1] ? i1 : i1 % x_.ne[1]);
                    use(matrix, Slot{activations_ + input * parts_,
                                     (float *)(op_.data + i1 * op_.nb[1] + i2 * op_.nb[2] +
                                               i3 * op_.nb[3])});
                }
            }
        }
    }

    // A counting sort. Each thread makes its own copy, which is quicker than waiting for one.
    void sort_into_tiles() {
        std::fill_n(ends_, matrices_, 0);
        for_each_output([&](int64_t matrix, Slot) {
            if (matrix >= 0) ends_[matrix]++;
        });
        for (int64_t matrix = 0, first = 0; matrix < matrices_; matrix++) {
            int64_t left = ends_[matrix];
            ends_[matrix] = first;
            for (int64_t tiles = ceil_div<int64_t>(left, tile_tokens_); tiles; tiles--) {
                const int tokens = left / tiles;
                tiles_[tile_count_++] = {matrix, first, tokens};
                first += tokens, left -= tokens;
            }
        }
        for_each_output([&](int64_t matrix, Slot slot) {
            if (matrix >= 0) slots_[ends_[matrix]++] = slot;
            else leaves_experts_out_ = true;
        });
    }

    void zero_left_out_rows() const {
        for_each_output([&](int64_t matrix, Slot slot) {
            if (matrix < 0) std::fill_n(slot.y, op_.ne[0], 0.f);
        });
    }

    // Threads take equal shares of the input's parts.
    void quantise_share() const {
        const int64_t end = inputs_ * parts_ * (thread_.index + 1) / thread_.count;
        for (int64_t at = inputs_ * parts_ * thread_.index / thread_.count; at < end;) {
            const int64_t input = at / parts_, part = at % parts_,
                          count = std::min(parts_ - part, end - at);
            const char *row = x_.data + input % x_.ne[1] * x_.nb[1] +
                              input / x_.ne[1] % x_.ne[2] * x_.nb[2] +
                              input / x_.ne[1] / x_.ne[2] * x_.nb[3];
            activate_((const float *)row + part * part_columns_, count, activations_ + at);
            at += count;
        }
    }

    // Weights that many tiles meet, as in an encoder, are packed once and not for each of them.
    void pack_share() const {
        const int64_t end = panels_ * (thread_.index + 1) / thread_.count;
        for (int64_t panel = panels_ * thread_.index / thread_.count; panel < end; panel++) {
            const char *rows = weights_.data + panel * panel_bytes_;
            pack_panel(format_, rows,
                       std::min<int64_t>(PANEL_ROWS, weights_.ne[1] - panel * PANEL_ROWS),
                       weights_.nb[1], weights_.nb[1], packed_copy_ + panel * panel_bytes_,
                       (uintptr_t)rows + panel_bytes_);
        }
    }

    // Puts a tile's activations in the order that the tile loop reads: by part, then by token.
    void gather(const Tile &tile) {
        tile_activations_ = tile.tokens == 1 ? slots_[tile.first_slot].a : gathered_;
        if (tile.tokens == 1) return;
        constexpr int64_t RUN = 16;  // parts at a time, so that reads and writes both fill lines
        for (int64_t first = 0; first < parts_; first += RUN) {
            for (int t = 0; t < tile.tokens; t++) {
                const Activation *from = slots_[tile.first_slot + t].a;
                for (int64_t part = first; part < std::min(parts_, first + RUN); part++)
                    gathered_[part * tile.tokens + t] = from[part];
            }
        }
    }

    const Tensor &first_matrix() const { return gate_ ? *gate_ : weights_; }

    // An item's panel, or its first row if the weights are not packed.
    const char *rows_of(const Tensor &weights, int64_t item) const {
        if (packed_copy_) return packed_copy_ + item % panels_ * panel_bytes_;
        const int64_t matrix = tiles_[item / panels_].matrix;
        const size_t matrix_bytes =
            weights.extra == PACKED ? panels_ * panel_bytes_ : weights.nb[2];
        return weights.data + matrix * matrix_bytes + item % panels_ * panel_bytes_;
    }

    void multiply(const Tile &tile, int64_t item, int64_t next_item) const {
        const int64_t first_row = item % panels_ * PANEL_ROWS,
                      rows = std::min<int64_t>(PANEL_ROWS, weights_.ne[1] - first_row);
        for (int t = 0; t < tile.tokens; t++)  // another core may hold these lines
            for (int row = 0; row < rows; row += 16)
                __builtin_prefetch(slots_[tile.first_slot + t].y + first_row + row, 1, INTO_L2);
        Sums sums[TILE_TOKENS], gates[TILE_TOKENS];
        const char *panel = rows_of(weights_, item), *next = rows_of(first_matrix(), next_item);
        if (gate_) multiply_panel(*gate_, rows_of(*gate_, item), rows, panel, tile.tokens, gates);
        multiply_panel(weights_, panel, rows, next, tile.tokens, sums);
        for (int t = 0; t < tile.tokens; t++) {
            if (gate_)
                UNROLL(v, VECTORS) sums[t][v] *= activation(gates[t][v]);
            float *y = slots_[tile.first_slot + t].y + first_row;
            if (rows == PANEL_ROWS) memcpy(y, sums[t], sizeof(Sums));
            else memcpy(y, sums[t], rows * sizeof(float));
        }
    }

    INLINE Float activation(Float x) const {
        const bool is_gelu = GluOp(op_.op_params[GATE_ACTIVATION_PARAM]) == GluOp::GEGLU;
        return is_gelu ? gelu(x) : x * sigmoid(x);
    }

    void multiply_panel(const Tensor &weights, const char *panel, int rows, const char *next,
                        int tokens, Sums *sums) const {
        const int blocks = weights.ne[0] / format_.columns;
        memset(sums, 0, tokens * sizeof(Sums));
        if (weights.extra == PACKED || packed_copy_) {
            Prefetcher prefetcher(panel, panel_bytes_, next);
            return multiply_(panel, blocks, prefetcher, tile_activations_, tokens, sums);
        }
        // Mapped from the file, shared with a GPU or a stock kernel, or on an RPC server.
        Prefetcher prefetcher(next);
        alignas(64) char slice[SLICE_BYTES];
        const int most = SLICE_BYTES / (PANEL_ROWS * format_.bytes);
        for (int first = 0; first < blocks; first += most) {
            const int count = std::min(most, blocks - first);
            pack_panel(format_, panel + first * format_.bytes, rows, weights.nb[1],
                       count * format_.bytes, slice,
                       (uintptr_t)next + (panel_bytes_ + first * PANEL_ROWS * format_.bytes) / 2);
            multiply_(slice, count, prefetcher,
                      tile_activations_ + first * (format_.columns / part_columns_) * tokens,
                      tokens, sums);
        }
    }

    const Tensor &op_, &weights_, &x_, *gate_;
    const Thread thread_;
    const Format &format_;
    const int64_t matrices_, panels_, panel_bytes_, inputs_;
    decltype(&activate<F32>) activate_ = nullptr;
    decltype(&multiply_tile<F32>) multiply_ = nullptr;
    int64_t part_columns_ = 1, parts_, tile_tokens_, tile_count_ = 0;
    bool leaves_experts_out_ = false;
    Runs::Run *runs_;
    Activation *activations_, *gathered_;
    const Activation *tile_activations_ = nullptr;
    char *packed_copy_ = nullptr;
    Slot *slots_;
    Tile *tiles_;
    int64_t *ends_;
};

}  // namespace
}  // namespace draftscope
