// FLASH_ATTN_EXT over an F16 or Q8_0 cache, which is read once for all the queries of a draft.
//
// The cache is cut into segments of 256 cells, at fixed positions. A query gets one softmax for
// each segment, and these are merged in order. A masked cell adds an exact zero. So a query's bits
// depend neither on the batch, nor on the threads, nor on how far the cache or its sliding window
// extends.
#pragma once

#include <functional>
#include <numeric>

#include "attention_prompt.h"
#include "sharing.h"

namespace draftscope {
namespace {

class Attention {
  public:
    Arena arena;

    Attention(const Tensor &op, const Thread &thread)
        : arena(thread.work),
          op_(op),
          q_(*op.src[0]),
          k_(*op.src[1]),
          v_(*op.src[2]),
          mask_(op.src[3]),
          sinks_(op.src[4]),
          kv_rows_(op.src[5]),
          thread_(thread),
          key_size_(k_.ne[0]),
          value_size_(v_.ne[0]),
          group_(q_.ne[2] / k_.ne[2]),
          columns_(kv_rows_ ? kv_rows_->ne[0] : k_.ne[1]),
          segments_(ceil_div<int64_t>(columns_, SEGMENT) + (kv_rows_ != nullptr)),
          outputs_(q_.ne[1] * q_.ne[2] * q_.ne[3]) {
        const int64_t queries = q_.ne[1] * group_;  // of one KV head
        tiles_ = ceil_div(queries, ITEM_QUERIES);
        tile_queries_ = ceil_div(queries, tiles_);
        // Neighbouring heads are neighbours in memory, so an item takes as many as leave enough
        // items.
        has_many_queries_ = tile_queries_ >= MANY_QUERIES;
        item_heads_ =
            has_many_queries_ ? 1 : std::clamp<int64_t>(ITEM_QUERIES / tile_queries_, 1, k_.ne[2]);
        // Of an item's queries, also if OpenMP gives fewer threads than planned.
        const size_t most = round_up<size_t>(item_heads_ * tile_queries_, GROUP_QUERIES);
        const int64_t enough = thread.count > 1 ? ITEMS_PER_THREAD * thread.count : 1;
        split_ = columns_ > SEGMENT && whole_items() < enough &&
                 outputs_ * segments_ * value_size_ * sizeof(float) <=
                     SPLIT_BYTES_PER_THREAD * thread.count;
        while (item_heads_ > 1 && whole_items() * (split_ ? columns_ / SEGMENT : 1) < enough)
            item_heads_ = ceil_div<int64_t>(item_heads_, 2);

        kept_ = {arena.take<Softmax>(split_ * outputs_ * segments_),
                 arena.take<float>(split_ * outputs_ * segments_ * value_size_)};
        for (Results *own : {&segment_, &merged_})
            *own = {arena.take_own<Softmax>(most, thread),
                    arena.take_own<float>(most * value_size_, thread)};
        queries_ = arena.take_own<Query>(most, thread);
        scaled_ = arena.take_own<float>(most * key_size_, thread);
        scores_ = arena.take_own<float>(most * SCORE_STRIDE, thread);
        const size_t block = has_many_queries_ * BLOCK * std::max(key_size_, value_size_);
        floats_ = arena.take_own<float>(block, thread);
        transposed_ = arena.take_own<float>(block, thread);
    }

    void run(Tensor &op) {
        const int64_t per_item = split_ ? segments_ : 1;
        share(op, thread_, whole_items() * per_item, 1, [&](int64_t index, int64_t end) {
            for (; index < end; index++) {
                const Item item = start_item(index % whole_items());
                if (split_) keep_segment(item, index / whole_items());
                else attend_to_all(item);
            }
        });
        if (!split_) return;
        thread_.barrier();
        share(op, thread_, outputs_, INT32_MAX, [&](int64_t output, int64_t end) {
            for (; output < end; output++) {
                begin(0, output);
                for (int64_t at = output * segments_; at < (output + 1) * segments_; at++)
                    add(0, kept_, at);
                finish(0, output);
            }
        });
    }

  private:
    // An item's queries, scores and values should stay in L2, which has 1 MB or more with AVX-512.
    static constexpr int64_t ITEM_QUERIES = LANES == 16 ? 256 : 128, ITEMS_PER_THREAD = 4;
    static constexpr size_t SPLIT_BYTES_PER_THREAD = 4 << 20;

    struct Item {  // some queries of some KV heads
        int64_t slice, first_head;
        int heads, queries;
    };
    struct Query {
        int64_t output;
        const char *mask;
        float slope;
    };
    struct Results {
        Softmax *softmax;
        float *values;
    };

    float option(int index) const { return load<float>(op_.op_params + index); }
    float soft_cap() const { return option(2); }
    int64_t head_groups() const { return ceil_div(k_.ne[2], item_heads_); }
    int64_t whole_items() const { return q_.ne[3] * tiles_ * head_groups(); }

    float alibi_slope(int64_t head) const {
        const float max_bias = option(1);
        if (max_bias <= 0) return 1;
        const int64_t whole = int64_t(1)
                              << (63 - __builtin_clzll(q_.ne[2]));  // heads, down to a power of two
        return exp2f(-max_bias / whole * (head < whole ? head + 1 : head - whole + .5f));
    }

    Item start_item(int64_t index) const {
        const int64_t first_head = index % head_groups() * item_heads_,
                      slice = index / head_groups() / tiles_;
        const int64_t first = index / head_groups() % tiles_ * tile_queries_;
        const Item item = {slice, first_head, int(std::min(item_heads_, k_.ne[2] - first_head)),
                           int(std::min(tile_queries_, q_.ne[1] * group_ - first))};
        const float scale = soft_cap() != 0 ? option(0) / soft_cap() : option(0);
        for (int h = 0, i = 0; h < item.heads; h++) {
            for (int64_t query = first; query < first + item.queries; query++, i++) {
                const int64_t token = query / group_,
                              head = (first_head + h) * group_ + query % group_;
                const float *x = (const float *)(q_.data + token * q_.nb[1] + head * q_.nb[2] +
                                                 slice * q_.nb[3]);
                float *to =
                    scaled_ + (has_many_queries_ ? grouped_index(i, 0, key_size_) : i * key_size_);
                if (has_many_queries_)
                    for (int d = 0; d < key_size_; d++) to[d * GROUP_QUERIES] = x[d] * scale;
                else
                    for (int d = 0; d < key_size_; d++) to[d] = x[d] * scale;
                const char *mask = mask_->data + token * mask_->nb[1] +
                                   head % mask_->ne[2] * mask_->nb[2] +
                                   slice % mask_->ne[3] * mask_->nb[3];
                queries_[i] = {(slice * q_.ne[1] + token) * q_.ne[2] + head, mask,
                               alibi_slope(head)};
            }
        }
        for (int i = item.queries; has_many_queries_ && i % GROUP_QUERIES; i++)  // the last group's
            for (int d = 0; d < key_size_; d++) scaled_[grouped_index(i, d, key_size_)] = 0;
        return item;
    }

    void attend_to_all(const Item &item) const {
        const int count = item.heads * item.queries;
        for (int i = 0; i < count; i++) begin(i, queries_[i].output);
        for (int64_t segment = 0; segment < segments_; segment++)
            if (attend(item, segment))
                for (int i = 0; i < count; i++) add(i, segment_, i);
        for (int i = 0; i < count; i++) finish(i, queries_[i].output);
    }

    void keep_segment(const Item &item, int64_t segment) const {
        const bool attended = attend(item, segment);
        for (int i = 0; i < item.heads * item.queries; i++) {
            const int64_t at = queries_[i].output * segments_ + segment;
            kept_.softmax[at] = attended ? segment_.softmax[i] : Softmax{-INFINITY, 0};
            if (attended)
                std::copy_n(segment_.values + i * value_size_, value_size_,
                            kept_.values + at * value_size_);
        }
    }

    // A sink is a cell with a learnt score and no value.
    void begin(int i, int64_t output) const {
        merged_.softmax[i] =
            sinks_ ? Softmax{((const float *)sinks_->data)[output % q_.ne[2]], UNIT_WEIGHT}
                   : Softmax{-INFINITY, 0};
        std::fill_n(merged_.values + i * value_size_, value_size_, 0.f);
    }

    void add(int i, const Results &from, int64_t at) const {
        merge(merged_.softmax[i], merged_.values + i * value_size_, from.softmax[at],
              from.values + at * value_size_, value_size_);
    }

    void finish(int i, int64_t output) const {
        const float total = merged_.softmax[i].total, inverse = total == 0 ? 0 : 1 / total;
        float *to = (float *)(op_.data + output * op_.nb[1]);
        for (int d = 0; d < value_size_; d++) to[d] = merged_.values[i * value_size_ + d] * inverse;
    }

    // The cell behind a column of the mask. llama.cpp lists them where the cache is unified.
    int64_t cell_of(int64_t column, int64_t slice) const {
        return kv_rows_ ? load<int32_t>(kv_rows_->data + slice * kv_rows_->nb[1] + 4 * column)
                        : column;
    }

    int64_t first_position(int64_t slice) const {
        const int32_t given = op_.op_params[FIRST_POSITION_PARAM];
        return given ? given - 1 : std::max<int64_t>(cell_of(0, slice), 0);
    }

    // Narrows [first, end) to the columns that some query of the item can see.
    void trim(const Item &item, int64_t &first, int64_t &end) const {
        uint16_t seen[SEGMENT] = {};
        const int64_t start = first;
        for (int i = 0; i < (mask_->ne[2] > 1 ? item.heads : 1) * item.queries; i++) {
            if (i && queries_[i].mask == queries_[i - 1].mask) continue;
            const uint16_t *mask = (const uint16_t *)queries_[i].mask + start;
            for (int64_t c = 0; c < end - start; c++) seen[c] |= mask[c] ^ MASKED;
        }
        while (first < end && !seen[first - start]) first++;
        while (first < end && !seen[end - 1 - start]) end--;
    }

    // Fills segment_ for the item's queries. False if they see no cell of the segment.
    bool attend(const Item &item, int64_t segment) const {
        return k_.type == Type::Q8_0 ? attend_over<HeadRows<true>>(item, segment)
                                     : attend_over<HeadRows<false>>(item, segment);
    }

    template <class Rows> bool attend_over(const Item &item, int64_t segment) const {
        const int64_t shift = first_position(item.slice) % SEGMENT;
        int64_t first = std::max<int64_t>(segment * SEGMENT - shift, 0),
                end = std::min((segment + 1) * SEGMENT - shift, columns_);
        if (first < end) trim(item, first, end);
        if (first >= end) return false;
        const int cells = end - first, padded = round_up(cells, BLOCK),
                  count = item.heads * item.queries;

        const char *
            rows[2 * SEGMENT + BLOCK];  // of the keys, then of the values; padding repeats the last
        const char *keys =
            k_.data + item.first_head * k_.nb[2] + item.slice / (q_.ne[3] / k_.ne[3]) * k_.nb[3];
        const char *values =
            v_.data + item.first_head * v_.nb[2] + item.slice / (q_.ne[3] / v_.ne[3]) * v_.nb[3];
        for (int c = 0; c < padded; c++) {
            const int64_t cell =
                std::max<int64_t>(cell_of(std::min(first + c, end - 1), item.slice), 0);
            rows[c] = keys + cell * k_.nb[1], rows[padded + c] = values + cell * v_.nb[1];
        }
        std::fill_n(rows + 2 * padded, BLOCK, rows[2 * padded - 1]);

        for (int c = 0; c < cells; c += BLOCK) {
            if (has_many_queries_) {
                transpose_keys(Rows{rows + c, 0, key_size_}, floats_, transposed_);
                score_groups(transposed_, scaled_, key_size_, count, scores_ + c);
                continue;
            }
            for (int h = 0, i = 0; h < item.heads; h++, i += item.queries)
                score(Rows{rows + c, h * k_.nb[2], key_size_}, scaled_ + i * key_size_,
                      item.queries, scores_ + i * SCORE_STRIDE + c);
        }

        uint16_t mask[SEGMENT], any_bias = 0;  // most of a long text's segments have none
        std::fill(mask + cells, mask + padded, MASKED);
        for (int i = 0; i < count; i++) {
            if (!i || queries_[i].mask != queries_[i - 1].mask) {
                memcpy(mask, queries_[i].mask + 2 * first, 2 * cells);
                any_bias =
                    std::accumulate(mask, mask + padded, uint16_t(0), std::bit_or<uint16_t>());
            }
            float *scores = scores_ + i * SCORE_STRIDE;
            if (any_bias || soft_cap() != 0)
                apply_mask(scores, mask, padded, queries_[i].slope, soft_cap());
            segment_.softmax[i] = weigh(scores, padded);
        }

        std::fill_n(segment_.values, count * value_size_, 0.f);
        for (int c = 0; c < cells; c += BLOCK) {
            const int block = std::min(BLOCK, cells - c);
            if (has_many_queries_) {
                mix(to_floats(Rows{rows + padded + c, 0, value_size_}, 0, block, floats_), block,
                    scores_ + c, count, segment_.values);
                continue;
            }
            for (int h = 0, i = 0; h < item.heads; h++, i += item.queries)
                mix(Rows{rows + padded + c, h * v_.nb[2], value_size_}, block,
                    scores_ + i * SCORE_STRIDE + c, item.queries,
                    segment_.values + i * value_size_);
        }
        return true;
    }

    const Tensor &op_, &q_, &k_, &v_, *mask_, *sinks_, *kv_rows_;
    const Thread thread_;
    const int key_size_, value_size_;
    const int64_t group_, columns_, segments_, outputs_;
    int64_t tiles_, tile_queries_, item_heads_;
    bool split_;  // whether each segment is an item of its own, whose results are kept and merged
                  // later
    Results kept_, segment_, merged_;
    Query *queries_;
    bool has_many_queries_;
    float *scaled_, *scores_, *floats_, *transposed_;
};

}  // namespace
}  // namespace draftscope
