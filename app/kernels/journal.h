// What a pass did to its sequences' recurrent states, so that any of its last tokens can be undone.
//
// llama.cpp's own rollback copies the whole state for every token, and so covers short drafts only.
// A journal keeps one copy, and each token's small inputs. A rollback replays the tokens that stay.
#pragma once

#include <cstring>
#include <deque>
#include <memory>
#include <vector>

#include "kv_buffers.h"
#include "parallel.h"

namespace draftscope {
namespace {

class Journal {
  public:
    // The coming pass has `sequences` spans of `length` tokens. The last `tokens` are recorded.
    void begin(int64_t sequences, int64_t length, int64_t tokens) {
        sequences_ = sequences, length_ = length, tokens_ = tokens;
        layers_ = 0;
    }

    int64_t tokens() const { return tokens_; }

    // False if llama.cpp has cut the pass into several.
    bool expects(int64_t sequences, int64_t length) const {
        return sequences == sequences_ && length == length_;
    }

    // These two return where to record a layer. `store` is the CPY that puts its state in the
    // cache.
    Tensor *add_delta_net(const Tensor &store, int64_t heads, int64_t head_size) {
        return add(store, Op::GATED_DELTA_NET, heads, head_size, record_floats(head_size, tokens_));
    }

    // A channel's record is its last inputs: those of the state before the tokens, and theirs.
    Tensor *add_convolution(const Tensor &store, int64_t channels, int64_t inputs) {
        return add(store, Op::SSM_CONV, channels, inputs, inputs + tokens_);
    }

    // Fills a sequence's rows of the cache with its state after `kept` of the recorded tokens.
    // False, with nothing written, unless the journal has every byte of them.
    bool replay(const std::vector<CacheRow> &rows, int64_t sequence, int64_t kept,
                const Kernels &kernels, int threads) const {
        std::vector<Piece> pieces;
        for (const CacheRow &row : rows) {
            size_t covered = 0;
            for (size_t index = 0; index < layers_; index++) {
                const Layer &layer = all_layers_[index];
                if (layer.cache != row.cache) continue;
                const int64_t step = layer.is_convolution ? layer.units : 1;
                for (int64_t unit = 0; unit < layer.units; unit += step)
                    pieces.push_back({&layer, unit, (float *)(row.data + layer.offset)});
                covered += layer.units * layer.state_floats() * sizeof(float);
            }
            if (covered != row.bytes) return false;
        }
        in_parallel(pieces.size(), PIECES_AT_ONCE, threads, [&](int64_t index) {
            const auto &[layer, unit, state] = pieces[index];
            const size_t stride = layer->records.nb[1] / sizeof(float);
            const float *record =
                (const float *)layer->records.data + (sequence * layer->units + unit) * stride;
            if (!layer->is_convolution)
                return kernels.replay_head(record, layer->size, kept,
                                           state + unit * layer->state_floats());
            for (int64_t channel = 0; channel < layer->units; channel++)
                for (int64_t input = 0; input < layer->size; input++)
                    state[channel * layer->size + input] = record[channel * stride + kept + input];
        });
        return !rows.empty();
    }

  private:
    static constexpr int64_t PIECES_AT_ONCE = 16;
    static constexpr uintptr_t LINE = 64;

    struct Layer {
        const char *cache;  // the data of the tensor that holds this state for all sequences
        size_t offset;      // within a sequence's row of it
        bool is_convolution;
        int64_t units, size;  // heads and their size, or channels and the inputs that each keeps
        Tensor records;       // a row for each sequence and unit
        std::unique_ptr<char[]> memory;
        size_t capacity;

        int64_t state_floats() const { return is_convolution ? size : size * size; }
    };

    struct Piece {  // of a replay: one head, or a whole convolution
        const Layer *layer;
        int64_t unit;
        float *state;
    };

    Tensor *add(const Tensor &store, Op kind, int64_t units, int64_t size, int64_t record) {
        if (layers_ == all_layers_.size()) all_layers_.emplace_back();
        Layer &layer = all_layers_[layers_++];
        const Tensor &cache = *store.view_src;
        layer.cache = cache.data, layer.offset = (store.data - cache.data) % cache.nb[1];
        layer.is_convolution = kind == Op::SSM_CONV, layer.units = units, layer.size = size;
        layer.records.nb[1] = record * sizeof(float);
        const size_t bytes = sequences_ * units * layer.records.nb[1] + LINE;
        if (bytes > layer.capacity) layer.memory.reset(new char[layer.capacity = bytes]);
        layer.records.data = (char *)round_up((uintptr_t)layer.memory.get(), LINE);
        return &layer.records;
    }

    int64_t sequences_ = 0, length_ = 0, tokens_ = 0;
    size_t layers_ = 0;             // of this pass
    std::deque<Layer> all_layers_;  // their memory is kept from one pass to the next
};

}  // namespace
}  // namespace draftscope
