// An encoder's MUL_MAT of F16, BF16, F32 or Q8_0, with its followers (kernels.h).
//
// The threads round the tokens once. Each then rounds a band of the weights' rows, which stays in
// its L2 while the tokens go by. So nothing is packed at load, and nothing outlasts the operation.
#pragma once

#include <utility>

#include "dense_tile.h"
#include "rowwise.h"
#include "sharing.h"

namespace draftscope {
namespace {

template <bool PAIRED> class DenseMatmul {
  public:
    Arena arena;

    DenseMatmul(const Tensor &op, const Thread &thread)
        : arena(thread.work),
          op_(op),
          weights_(*op.src[0]),
          x_(*op.src[1]),
          thread_(thread),
          tokens_(x_.ne[1] * x_.ne[2] * x_.ne[3]),
          tiles_(ceil_div<int64_t>(tokens_, DENSE_ROWS)),
          panels_(ceil_div<int64_t>(weights_.ne[1], DENSE_LANES)),
          blocks_(ceil_div<int64_t>(x_.ne[0], DENSE_BLOCK)) {
        const int64_t fitting = std::max<int64_t>(BAND_BYTES / sizeof(PanelBlock) / blocks_, 1);
        bands_ = ceil_div(panels_, fitting);
        runs_ = arena.take<Runs::Run>(thread.count);
        rounded_ = arena.take<TileBlock>(tiles_ * blocks_);
        band_ = arena.take_own<PanelBlock>(ceil_div(panels_, bands_) * blocks_, thread);
    }

    void run(Tensor &op) {
        const int64_t band_items = ceil_div(tiles_, ITEM_TILES);
        Runs runs(runs_, thread_, bands_ * band_items);
        share(op, thread_, tiles_, ITEM_TILES, [&](int64_t tile, int64_t end) {
            for (; tile < end; tile++) round_tokens(tile);
        });
        thread_.barrier();
        for (int64_t held = -1; runs.take();) {
            const int64_t band = runs.item / band_items,
                          first = runs.item % band_items * ITEM_TILES;
            if (std::exchange(held, band) != band) round_band(band);
            for (int64_t tile = first; tile < std::min(first + ITEM_TILES, tiles_); tile++)
                multiply(band, tile);
        }
    }

  private:
    static constexpr int WORDS = Words<PAIRED>::count(DENSE_BLOCK);
    static constexpr int64_t ITEM_TILES = 8;
    // Under half of L2, which has 1 MB or more with AVX-512, and mostly 512 KB or more without.
    static constexpr size_t BAND_BYTES = LANES == 16 ? 400 << 10 : 200 << 10;

    struct alignas(64) TileBlock {
        uint32_t words[DENSE_ROWS][WORDS];
        float steps[DENSE_ROWS];
    };
    struct alignas(64) PanelBlock {
        uint32_t words[WORDS * DENSE_LANES];
        float steps[DENSE_LANES];
    };

    int columns_of(int64_t block) const {
        return std::min<int64_t>(DENSE_BLOCK, x_.ne[0] - block * DENSE_BLOCK);
    }
    int64_t first_panel(int64_t band) const { return panels_ * band / bands_; }
    float *output(int64_t token) const { return (float *)op_.data + token * op_.ne[0]; }

    // The last token fills up the last tile.
    void round_tokens(int64_t tile) const {
        const auto round = block_rounder<PAIRED>(x_.type);
        for (int r = 0; r < DENSE_ROWS; r++) {
            const char *row = row_of(x_, std::min(tile * DENSE_ROWS + r, tokens_ - 1));
            for (int64_t block = 0; block < blocks_; block++, row += DENSE_BLOCK * x_.nb[0]) {
                TileBlock &to = rounded_[tile * blocks_ + block];
                to.steps[r] = round(row, columns_of(block), to.words[r]);
            }
        }
    }

    void round_band(int64_t band) const {
        PanelBlock *to = band_;
        const int block_bytes = bytes_of(weights_.type, DENSE_BLOCK);
        for (int64_t panel = first_panel(band); panel < first_panel(band + 1); panel++) {
            const int64_t row = panel * DENSE_LANES;
            const char *from = weights_.data + row * weights_.nb[1];
            for (int64_t block = 0; block < blocks_; block++, to++)
                round_panel<PAIRED>(weights_.type, from + block * block_bytes,
                                    weights_.nb[1],
                                    std::min<int64_t>(DENSE_LANES, weights_.ne[1] - row),
                                    columns_of(block), to->words, to->steps);
        }
    }

    void multiply(int64_t band, int64_t tile) const {
        const int64_t first_token = tile * DENSE_ROWS, first = first_panel(band) * DENSE_LANES,
                      end = std::min(first_panel(band + 1) * DENSE_LANES, op_.ne[0]);
        const int tokens = std::min<int64_t>(DENSE_ROWS, tokens_ - first_token);
        const PanelBlock *panel = band_;
        for (int64_t row = first; row < end; row += DENSE_LANES, panel += blocks_) {
            for (int r = 0; r < tokens; r++)
                for (int at = 0; at < DENSE_LANES; at += 16)
                    __builtin_prefetch(output(first_token + r) + row + at, 1, INTO_L2);
            Float sums[DENSE_ROWS][DENSE_VECTORS] = {};
            for (int64_t block = 0; block < blocks_; block++)
                add_block(rounded_[tile * blocks_ + block], panel[block], columns_of(block), sums);
            for (int r = 0; r < tokens; r++) {
                float *to = output(first_token + r) + row;
                if (row + DENSE_LANES <= end) memcpy(to, sums[r], sizeof sums[r]);
                else memcpy(to, sums[r], (end - row) * sizeof(float));
            }
        }
        for (int r = 0; r < tokens; r++) apply_followers(op_, first_token + r, first, end);
    }

    static __attribute__((noinline)) void add_block(const TileBlock &tile, const PanelBlock &panel,
                                                    int columns, Float (*sums)[DENSE_VECTORS]) {
        dense_tile<PAIRED>(tile.words[0], WORDS, panel.words, Words<PAIRED>::count(columns),
                           [&](int r, int v, Float dots) __attribute__((always_inline)) {
                               sums[r][v] = fma(dots * load<Float>(panel.steps + v * LANES),
                                                splat(tile.steps[r]), sums[r][v]);
                           });
    }

    const Tensor &op_, &weights_, &x_;
    const Thread thread_;
    const int64_t tokens_, tiles_, panels_, blocks_;
    int64_t bands_;
    Runs::Run *runs_;
    TileBlock *rounded_;
    PanelBlock *band_;
};

}  // namespace
}  // namespace draftscope
