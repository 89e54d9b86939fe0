// An encoder's FLASH_ATTN_EXT: no mask and no cache, so every query sees every key.
//
// The threads round the keys and the transposed values once. Each query then has a lane of a panel,
// so its softmax never crosses lanes, and its weights come out as the panel that meets the values.
// The head's size need not fill a vector.
#pragma once

#include "attention_math.h"
#include "dense_tile.h"
#include "sharing.h"

namespace draftscope {
namespace {

template <bool PAIRED> class DenseAttention {
  public:
    Arena arena;

    DenseAttention(const Tensor &op, const Thread &thread)
        : arena(thread.work),
          op_(op),
          q_(*op.src[0]),
          k_(*op.src[1]),
          v_(*op.src[2]),
          thread_(thread),
          key_room_(Words<PAIRED>::room(k_.ne[0])),
          value_rows_(round_up<int>(round_up<int>(v_.ne[0], DENSE_ROWS), LANES)),
          spans_(ceil_div<int64_t>(k_.ne[1], SPAN)),
          panels_(ceil_div<int64_t>(q_.ne[1], DENSE_LANES)) {
        const int64_t spans = k_.ne[3] * k_.ne[2] * spans_;
        keys_ = arena.take<uint32_t>(spans * SPAN * key_room_);
        key_steps_ = arena.take<float>(spans * SPAN);
        values_ = arena.take<uint32_t>(spans * value_rows_ * SPAN_ROOM);
        value_steps_ = arena.take<float>(spans * value_rows_);
        queries_ = arena.take_own<uint32_t>(ITEM_PANELS * key_room_ * DENSE_LANES, thread);
        outputs_ = arena.take_own<Lanes>(ITEM_PANELS * value_rows_, thread);
        scores_ = arena.take_own<Lanes>(SPAN, thread);
        scratch_ = arena.take_own<float>((SPAN + LANES) * (value_rows_ + LANES) * 2, thread);
    }

    void run(Tensor &op) {
        share(op, thread_, k_.ne[3] * k_.ne[2] * spans_, INT32_MAX, [&](int64_t span, int64_t end) {
            for (; span < end; span++) round_keys(span), round_values(span);
        });
        thread_.barrier();
        share(op, thread_, q_.ne[3] * q_.ne[2] * panels_, ITEM_PANELS,
              [&](int64_t at, int64_t end) {
                  while (at < end) {
                      const int count = std::min({ITEM_PANELS, end - at, panels_ - at % panels_});
                      attend(at / panels_, at % panels_, count);
                      at += count;
                  }
              });
    }

  private:
    static constexpr int SPAN = 128 / DENSE_ROWS * DENSE_ROWS;  // keys whose scores stay in L1
    static constexpr int SPAN_ROOM = Words<PAIRED>::room(SPAN);
    static constexpr int64_t ITEM_PANELS = 4;  // which take each span in turn, while it is near

    using Lanes = Float[DENSE_VECTORS];  // a number for each query of a panel
    struct Panel {
        Lanes scale;       // from a score in steps to a power of two
        Lanes top, total;  // of its softmax so far
        uint32_t *words;
        Lanes *outputs;  // by dimension
    };

    int keys_in(int64_t span) const {
        return std::min<int64_t>(SPAN, k_.ne[1] - span % spans_ * SPAN);
    }

    // Spans are counted through all heads. The last key fills up the last.
    const char *cell(const Tensor &x, int64_t span, int key) const {
        const int64_t head = span / spans_;
        return x.data + (span % spans_ * SPAN + key) * x.nb[1] + head % x.ne[2] * x.nb[2] +
               head / x.ne[2] * x.nb[3];
    }

    void round_keys(int64_t span) const {
        const auto round = block_rounder<PAIRED>(k_.type);
        const char *first = cell(k_, span, 0);
        for (int key = 0, keys = keys_in(span); key < round_up(keys, DENSE_ROWS); key++)
            key_steps_[span * SPAN + key] =
                round(first + std::min(key, keys - 1) * k_.nb[1], k_.ne[0],
                      keys_ + (span * SPAN + key) * key_room_);
    }

    void round_values(int64_t span) const {
        constexpr int STRIDE = round_up(SPAN, LANES);
        const auto to_floats = block_rounder<false>(v_.type);
        const char *first = cell(v_, span, 0);
        const int keys = keys_in(span), size = v_.ne[0];
        float *const transposed = scratch_ + LANES * value_rows_;
        for (int key = 0; key < keys; key += LANES) {
            for (int lane = 0; lane < LANES; lane++)
                to_floats(first + std::min(key + lane, keys - 1) * v_.nb[1], size,
                          (uint32_t *)scratch_ + lane * value_rows_);
            transpose_words(scratch_, value_rows_, size, transposed + key, STRIDE);
        }
        for (int d = 0; d < round_up(size, DENSE_ROWS); d++)
            value_steps_[span * value_rows_ + d] = round_block<PAIRED, Type::F32>(
                (const char *)(transposed + std::min(d, size - 1) * STRIDE), keys,
                values_ + (span * value_rows_ + d) * SPAN_ROOM);
    }

    // Heads are counted through all images of a batch.
    void attend(int64_t head, int64_t first_panel, int count) const {
        Panel panels[ITEM_PANELS];
        for (int i = 0; i < count; i++) begin(panels[i], i, head, (first_panel + i) * DENSE_LANES);
        const int64_t first_span = head / (q_.ne[2] / k_.ne[2]) * spans_;
        for (int64_t span = first_span; span < first_span + spans_; span++)
            for (int i = 0; i < count; i++) add_span(panels[i], span);
        for (int i = 0; i < count; i++) finish(panels[i], head, (first_panel + i) * DENSE_LANES);
    }

    int queries_from(int64_t query) const {
        return std::min<int64_t>(DENSE_LANES, q_.ne[1] - query);
    }

    void begin(Panel &panel, int index, int64_t head, int64_t query) const {
        panel.words = queries_ + index * key_room_ * DENSE_LANES;
        panel.outputs = outputs_ + index * value_rows_;
        memset(panel.outputs, 0, value_rows_ * sizeof(Lanes));
        const char *rows =
            q_.data + query * q_.nb[1] + head % q_.ne[2] * q_.nb[2] + head / q_.ne[2] * q_.nb[3];
        float steps[DENSE_LANES];
        round_panel<PAIRED>(q_.type, rows, q_.nb[1], queries_from(query), q_.ne[0], panel.words,
                            steps);
        UNROLL(v, DENSE_VECTORS) {
            panel.scale[v] = load<Float>(steps + v * LANES) * (load<float>(op_.op_params) * LOG2_E);
            panel.top[v] = splat(-INFINITY), panel.total[v] = Float{};
        }
    }

    // So far below the top that no number of keys adds up to a rounding error.
    static INLINE Float weight_of(Float exponent) {
        return unit_times_power_of_two(larger(splat(-48), exponent));
    }

    void add_span(Panel &panel, int64_t span) const {
        const int keys = keys_in(span), words = Words<PAIRED>::count(keys);
        Lanes tops, kept, steps;
        score(panel, span, keys, tops);
        for (int v = 0; v < DENSE_VECTORS; v++) {
            const Float scale = panel.scale[v], highest = tops[v] * scale,
                        top = larger(highest, panel.top[v]);
            Float total = {}, squares = {};
            for (int key = 0; key < keys; key++) {
                const Float weight = weight_of(fma(scores_[key][v], scale, -top));
                scores_[key][v] = weight;
                total += weight, squares = fma(weight, weight, squares);
            }
            kept[v] = weight_of(panel.top[v] - top) * (1 / UNIT_WEIGHT);
            panel.top[v] = top, panel.total[v] = fma(panel.total[v], kept[v], total);
            steps[v] = splat(1);
            if constexpr (PAIRED) {
                // The top's own weight may differ from this by its exponent's rounding.
                const Float norm = square_root(squares), largest = weight_of(highest - top) * 1.01f;
                steps[v] = Words<PAIRED>::step(norm, norm < largest ? norm : largest);
                if (keys % 2) scores_[keys][v] = Float{};
                const Float inverse = 1 / steps[v];
                for (int word = 0; word < words; word++)
                    scores_[word][v] = (Float)Words<PAIRED>::pair(
                        scores_[word][v], scores_[words + word][v], inverse);
            }
        }
        mix(panel, span, words, kept, steps);
    }

    __attribute__((noinline)) void score(const Panel &panel, int64_t span, int keys,
                                         Lanes &tops) const {
        const int words = Words<PAIRED>::count(k_.ne[0]);
        UNROLL(v, DENSE_VECTORS) tops[v] = splat(-INFINITY);
        for (int key = 0; key < keys; key += DENSE_ROWS) {
            const float *steps = key_steps_ + span * SPAN + key;
            Lanes *scores = scores_ + key, highest;
            dense_tile<PAIRED>(keys_ + (span * SPAN + key) * key_room_, key_room_, panel.words,
                               words, [&](int r, int v, Float dots) __attribute__((always_inline)) {
                                   scores[r][v] = dots *= steps[r];
                                   highest[v] = r ? larger(highest[v], dots) : dots;
                               });
            UNROLL(v, DENSE_VECTORS) tops[v] = larger(tops[v], highest[v]);
        }
    }

    __attribute__((noinline)) void mix(const Panel &panel, int64_t span, int words,
                                       const Lanes &kept, const Lanes &weight_steps) const {
        for (int d = 0; d < v_.ne[0]; d += DENSE_ROWS) {
            const float *steps = value_steps_ + span * value_rows_ + d;
            Lanes *outputs = panel.outputs + d;
            dense_tile<PAIRED>(values_ + (span * value_rows_ + d) * SPAN_ROOM, SPAN_ROOM,
                               (const uint32_t *)scores_, words,
                               [&](int r, int v, Float dots) __attribute__((always_inline)) {
                                   outputs[r][v] = fma(dots * steps[r], weight_steps[v],
                                                       outputs[r][v] * kept[v]);
                               });
        }
    }

    void finish(const Panel &panel, int64_t head, int64_t query) const {
        for (int v = 0; v < DENSE_VECTORS; v++) {
            const Float inverse = 1 / panel.total[v];
            for (int d = 0; d < v_.ne[0]; d++) panel.outputs[d][v] *= inverse;
        }
        for (int d = 0; d < v_.ne[0]; d += LANES)
            transpose_words(panel.outputs + d, DENSE_LANES, DENSE_LANES, scratch_ + d, value_rows_);
        char *to = op_.data + head % q_.ne[2] * op_.nb[1] + head / q_.ne[2] * op_.nb[3];
        for (int i = 0; i < queries_from(query); i++)
            memcpy(to + (query + i) * op_.nb[2], scratch_ + i * value_rows_,
                   v_.ne[0] * sizeof(float));
    }

    const Tensor &op_, &q_, &k_, &v_;
    const Thread thread_;
    const int key_room_, value_rows_;
    const int64_t spans_, panels_;
    uint32_t *keys_, *values_, *queries_;
    float *key_steps_, *value_steps_, *scratch_;
    Lanes *outputs_, *scores_;
};

}  // namespace
}  // namespace draftscope
