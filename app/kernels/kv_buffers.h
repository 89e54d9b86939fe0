// The buffers of a llama.cpp context on the CPU, in place of ggml's own.
//
// They differ in two ways. They take memory only as it is written, where ggml's are filled with
// zeros at once. And they know the position of the token in each cell of a KV cache, which
// attention needs (sequence_attention.h) and which llama.cpp does not hand to its kernels.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "kernels.h"

namespace draftscope {
namespace {

struct CacheRow {       // one sequence's part of a tensor of recurrent states
    const char *cache;  // the tensor's data
    char *data;
    size_t bytes;
};

class KvBuffers {
  public:
    // While `type` is taken over, it allocates buffers of this kind.
    void take_over(BufferType *type, Buffer *(*wrap)(void *, size_t)) {
        wrap_ = wrap, stock_alloc_ = type->alloc_buffer;
        type->alloc_buffer = alloc_buffer;
    }

    void give_back(BufferType *type) {
        type->alloc_buffer = stock_alloc_;
        stock_alloc_ = nullptr;
    }

    bool holds(const Tensor &tensor) const { return allocations_.count(tensor.buffer); }

    // By cell. A table is begun for the first layer's keys alone, since all layers share cells.
    std::vector<int32_t> &positions(const Tensor &keys) {
        const Tensor &cache = keys.view_src ? *keys.view_src : keys;
        std::vector<int32_t> &table = allocations_.at(cache.buffer).positions[cache.data];
        table.resize(cache.ne[1]);
        return table;
    }

    // llama.cpp saves a sequence's rows in the order of their cells, and restores them in that
    // order into any free cells. So their positions are saved and restored in that order too.
    void begin_transfer(const int32_t *restored, size_t count) {
        transferred_.assign(restored, restored + count);
        next_restored_ = 0;
    }

    const std::vector<int32_t> &transferred() const { return transferred_; }

    // Between these two, saving and restoring copy no tensors. The second returns the rows that a
    // restore would have written, for a journal (journal.h) to fill.
    void begin_dry_transfer() { is_dry_ = true; }

    std::vector<CacheRow> end_dry_transfer() {
        is_dry_ = false;
        return std::exchange(unwritten_, {});
    }

  private:
    static constexpr size_t ALIGNMENT = 64;

    struct Allocation {
        char *memory;
        void (*stock_clear)(Buffer *, uint8_t);
        std::map<const char *, std::vector<int32_t>> positions;  // by the data of a tensor of keys
    };

    struct Cells {
        int32_t *positions;
        size_t count;
    };

    // The part of a table that these bytes of a tensor cover; none if it has no table.
    Cells cells(Buffer *buffer, const Tensor &tensor, size_t offset, size_t size) {
        auto &tables = allocations_.at(buffer).positions;
        const auto table = tables.find(tensor.data);
        if (table == tables.end()) return {nullptr, 0};
        return {table->second.data() + offset / tensor.nb[1], size / tensor.nb[1]};
    }

    static Buffer *alloc_buffer(BufferType *type, size_t size);
    static void free_buffer(Buffer *buffer);
    static void clear(Buffer *buffer, uint8_t value);
    static void get_tensor(Buffer *, const Tensor *, void *data, size_t offset, size_t size);
    static void set_tensor(Buffer *, Tensor *, const void *data, size_t offset, size_t size);

    Buffer *(*wrap_)(void *, size_t) = nullptr;
    Buffer *(*stock_alloc_)(BufferType *, size_t) = nullptr;
    std::map<const Buffer *, Allocation> allocations_;
    std::vector<int32_t> transferred_;
    size_t next_restored_ = 0;
    bool is_dry_ = false;
    std::vector<CacheRow> unwritten_;
} kv_buffers;

Buffer *KvBuffers::alloc_buffer(BufferType *type, size_t size) {
    // A large calloc gets zero pages from the system, which cost nothing until they are written.
    char *memory = (char *)calloc(size + ALIGNMENT, 1);
    if (!memory) return nullptr;
    Buffer *buffer = kv_buffers.wrap_((void *)round_up((uintptr_t)memory, ALIGNMENT), size);
    kv_buffers.allocations_[buffer] = {memory, buffer->clear, {}};
    buffer->buft = type;
    buffer->free_buffer = free_buffer;
    buffer->clear = clear;
    buffer->get_tensor = get_tensor;
    buffer->set_tensor = set_tensor;
    return buffer;
}

void KvBuffers::free_buffer(Buffer *buffer) {
    free(kv_buffers.allocations_.at(buffer).memory);
    kv_buffers.allocations_.erase(buffer);
}

void KvBuffers::clear(Buffer *buffer, uint8_t value) {
    const bool is_new = kv_buffers.stock_alloc_;  // the context is still being made
    if (!is_new || value != 0) kv_buffers.allocations_.at(buffer).stock_clear(buffer, value);
}

void KvBuffers::get_tensor(Buffer *buffer, const Tensor *tensor, void *data, size_t offset,
                           size_t size) {
    if (kv_buffers.is_dry_) return;
    memcpy(data, tensor->data + offset, size);
    const Cells saved = kv_buffers.cells(buffer, *tensor, offset, size);
    std::vector<int32_t> &positions = kv_buffers.transferred_;
    positions.insert(positions.end(), saved.positions, saved.positions + saved.count);
}

void KvBuffers::set_tensor(Buffer *buffer, Tensor *tensor, const void *data, size_t offset,
                           size_t size) {
    if (kv_buffers.is_dry_)
        return kv_buffers.unwritten_.push_back({tensor->data, tensor->data + offset, size});
    memcpy(tensor->data + offset, data, size);
    const Cells restored = kv_buffers.cells(buffer, *tensor, offset, size);
    const std::vector<int32_t> &positions = kv_buffers.transferred_;
    size_t &next = kv_buffers.next_restored_;
    for (size_t cell = 0; cell < restored.count && next < positions.size(); cell++)
        restored.positions[cell] = positions[next++];
}

}  // namespace
}  // namespace draftscope
