// GATED_DELTA_NET. A head's state is a square matrix, with a row for each dimension of its values.
// For each token, and each row:
//
//     row ×= decay;   delta = (value − row · key) × beta;   row += delta × key;   out = row · query
//
// Rows never meet, so a vector's worth of them stays in L1 through a run of tokens. A token does
// the same arithmetic wherever it lies in a batch, and again when a rollback replays it.
#pragma once

#include <cmath>

#include "sharing.h"
#include "vector_math.h"

namespace draftscope {
namespace {

// Four rows go together: they share their loads, and span less than a page, so that no load is
// mistaken for depending on a store.
constexpr int ROWS_AT_ONCE = 4;

// What one token does to a head's state: `size` floats each, side by side.
struct Update {
    float *decay, *key, *delta;

    Update(const float *updates, int size, int token)
        : decay(const_cast<float *>(updates) + 3 * size * token),
          key(decay + size),
          delta(key + size) {}

    // Updates ROWS_AT_ONCE rows from `first_row` on. Calls use(r, column, the new vector).
    template <class Use>
    INLINE void apply(const float *from, float *to, int size, int first_row, Use use) const {
        Float deltas[ROWS_AT_ONCE];
        UNROLL(r, ROWS_AT_ONCE) deltas[r] = splat(delta[first_row + r]);
        UNROLL_BY(8) for (int column = 0; column < size; column += LANES) {
            const Float decays = load<Float>(decay + column), keys = load<Float>(key + column);
            UNROLL(r, ROWS_AT_ONCE) {
                const Float row =
                    fma(deltas[r], keys, load<Float>(from + r * size + column) * decays);
                store(to + r * size + column, row);
                use(r, column, row);
            }
        }
    }
};

// e^gate. A tiny decay becomes zero, since subnormal products are many times slower.
INLINE Float decay_for(Float gate) { return gate < -40 ? Float{} : exponential(gate); }

// States come from memory. This asks for the `rows` rows that follow the next `rows`.
INLINE void prefetch_rows_after(const float *state, int rows, int size) {
    const size_t bytes = rows * size * sizeof(float);
    for (size_t at = bytes; at < 2 * bytes; at += 64)
        __builtin_prefetch((const void *)((uintptr_t)state + at), 0, INTO_L2);
}

inline void replay_head(const float *record, int size, int tokens, float *state) {
    const auto ignore = [](int, int, Float) {};
    if (!tokens) memcpy(state, record, size * size * sizeof(float));
    for (int row = 0; tokens && row < size; row += ROWS_AT_ONCE) {
        const float *from = record + row * size;
        float *to = state + row * size;
        prefetch_rows_after(from + ROWS_AT_ONCE * size, ROWS_AT_ONCE, size);
        prefetch_rows_after(to + ROWS_AT_ONCE * size, ROWS_AT_ONCE, size);
        for (int t = 0; t < tokens; t++, from = to)
            Update(record + size * size, size, t).apply(from, to, size, row, ignore);
    }
}

class DeltaNet {
  public:
    Arena arena;

    DeltaNet(const Tensor &op, const Thread &thread)
        : arena(thread.work),
          op_(op),
          thread_(thread),
          size_(op.src[2]->ne[0]),
          heads_(op.src[2]->ne[1]),
          tokens_(op.src[2]->ne[2]),
          sequences_(op.src[2]->ne[3]),
          updates_(arena.take_own<float>(3 * size_ * RUN_TOKENS, thread)),
          queries_(arena.take_own<float>(size_ * RUN_TOKENS, thread)) {}

    void run(Tensor &op) {
        share(op, thread_, sequences_ * heads_, INT32_MAX, [&](int64_t item, int64_t end) {
            for (; item < end; item++) run_head({item / heads_, item % heads_});
        });
    }

  private:
    static constexpr int RUN_TOKENS = 16;

    struct Head {
        int64_t sequence, index;
    };

    // Of the query, key, value, gate or beta. Several heads may share a query and a key.
    const float *input(int source, Head head, int64_t token) const {
        const Tensor &x = *op_.src[source];
        return (const float *)(x.data + head.index % x.ne[1] * x.nb[1] + token * x.nb[2] +
                               head.sequence / (sequences_ / x.ne[3]) * x.nb[3]);
    }

    float *state_in(const Tensor &states, Head head) const {
        return (float *)(states.data + head.sequence * states.nb[3]) + head.index * size_ * size_;
    }

    // ggml's result is the outputs, and then the states as they were 0, 1, … tokens before the end.
    float *snapshot(Head head, int64_t age) const {
        return (float *)op_.data + sequences_ * tokens_ * heads_ * size_ +
               ((age * sequences_ + head.sequence) * heads_ + head.index) * size_ * size_;
    }

    float *output(Head head, int64_t token) const {
        return (float *)op_.data +
               ((head.sequence * tokens_ + token) * heads_ + head.index) * size_;
    }

    void run_head(Head head) const {
        const Tensor *final_states = op_.src[FINAL_STATE_SOURCE],
                     *journal = op_.src[JOURNAL_SOURCE];
        const float *from = state_in(*op_.src[5], head);
        float *to = final_states ? state_in(*final_states, head) : snapshot(head, 0);
        const int64_t unrecorded = tokens_ - (journal ? op_.op_params[JOURNAL_TOKENS_PARAM] : 0);
        const auto run = size_ == 128 ? &DeltaNet::run_tokens<128> : &DeltaNet::run_tokens<0>;
        for (int64_t first = 0, end; first < tokens_; first = end, from = to) {
            end = std::min(first + RUN_TOKENS, first < unrecorded ? unrecorded : tokens_);
            float *record = nullptr, *updates = updates_;
            if (first >= unrecorded) {
                record = (float *)(journal->data +
                                   (head.sequence * heads_ + head.index) * journal->nb[1]);
                updates = record + record_floats(size_, first - unrecorded);
            }
            gather_inputs(head, first, end, updates);
            (this->*run)(head, first, end, from, to, updates,
                         first == unrecorded ? record : nullptr);
        }
    }

    // Tokens lie far apart, in the same sets of the cache, so their inputs are put side by side.
    // A value waits in its delta's place.
    void gather_inputs(Head head, int64_t first, int64_t end, float *updates) const {
        const bool decays_by_column = op_.src[3]->ne[0] > 1;
        for (int64_t token = first; token < end; token++) {
            const Update update(updates, size_, token - first);
            const float *query = input(0, head, token), *key = input(1, head, token),
                        *value = input(2, head, token), *gate = input(3, head, token);
            const Float decay = decay_for(splat(*gate));
            float *own_query = queries_ + (token - first) * size_, *out = output(head, token);
            for (int at = 0; at < size_; at += LANES) {
                store(update.decay + at,
                      decays_by_column ? decay_for(load<Float>(gate + at)) : decay);
                store(update.key + at, load<Float>(key + at));
                store(update.delta + at, load<Float>(value + at));
                store(own_query + at, load<Float>(query + at));
                __builtin_prefetch(out + at, 1, INTO_L2);
            }
        }
    }

    // SIZE is the head size, or 0 for any. With the usual one known, its loops are unrolled.
    // `copy`, unless null, gets the state as it is before these tokens.
    template <int SIZE>
    void run_tokens(Head head, int64_t first, int64_t end, const float *from, float *to,
                    float *updates, float *copy) const {
        const int size = SIZE ? SIZE : size_;
        const size_t rows_bytes = LANES * size * sizeof(float);
        const float *betas = input(4, head, first), scale = 1 / sqrtf(size);
        for (int row = 0; row < size; row += LANES, from += LANES * size, to += LANES * size) {
            if (first == 0) prefetch_rows_after(from, LANES, size);
            if (copy) memcpy(copy + row * size, from, rows_bytes);
            for (int64_t t = 0; t < end - first; t++) {
                const Float out = step(Update(updates, size, t), t ? to : from, to, size, row,
                                       queries_ + t * size, betas[t * heads_]);
                store(output(head, first + t) + row, out * scale);
                const int64_t age = tokens_ - 1 - first - t;
                if (age > 0 && age < op_.op_params[0])
                    memcpy(snapshot(head, age) + row * size, to, rows_bytes);
            }
        }
    }

    // One token, for LANES rows. Turns their values into deltas, and returns their outputs.
    static INLINE Float step(const Update &update, const float *from, float *to, int size, int row,
                             const float *query, float beta) {
        Float pieces[LANES / 4];  // piece p of their sum gets rows 4p to 4p + 3
        UNROLL(p, LANES / 4) {
            Float recalled[ROWS_AT_ONCE] = {};
            UNROLL_BY(8) for (int column = 0; column < size; column += LANES) {
                const Float key =
                    load<Float>(update.key + column) * load<Float>(update.decay + column);
                UNROLL(r, ROWS_AT_ONCE)
                    recalled[r] =
                        fma(load<Float>(from + (4 * p + r) * size + column), key, recalled[r]);
            }
            pieces[p] = sum_within_pieces(recalled);
        }
        store(update.delta + row, (load<Float>(update.delta + row) - sum_of_pieces(pieces)) * beta);
        UNROLL(p, LANES / 4) {
            Float outputs[ROWS_AT_ONCE] = {};
            const auto add = [&](int r, int column, Float state) __attribute__((always_inline)) {
                outputs[r] = fma(state, load<Float>(query + column), outputs[r]);
            };
            update.apply(from + 4 * p * size, to + 4 * p * size, size, row + 4 * p, add);
            pieces[p] = sum_within_pieces(outputs);
        }
        return sum_of_pieces(pieces);
    }

    const Tensor &op_;
    const Thread thread_;
    const int size_;
    const int64_t heads_, tokens_, sequences_;
    float *updates_, *queries_;
};

}  // namespace
}  // namespace draftscope
