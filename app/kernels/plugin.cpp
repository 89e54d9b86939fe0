// Plugs the kernels into ggml's CPU backend, as an extra buffer type (ggml-cpu/traits.h).
//
// llama.cpp offers such a type every weight at load, and ggml offers it every node of every graph.
// Whatever it declines runs on the stock kernels. library.py passes in ggml's functions, so that
// this builds without llama.cpp.
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "codebook.h"
#include "encoder.h"
#include "foreign_vector.h"
#include "fusion.h"
#include "packed.h"
#include "sequence_attention.h"
#include "shortlist.h"

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace draftscope {

struct Ggml {  // in the order of library.py's GGML_FUNCTIONS
    std::vector<BufferType *> &(*extra_buffer_types)();
    void (*barrier)(void *threadpool);
    void *(*cpu_reg)();
    void *(*reg_dev_get)(void *reg, size_t index);
    BufferType *(*cpu_buffer_type)();
    void *(*buffer_get_base)(Buffer *);
    const TypeTraits *(*get_type_traits)(Type);
    Buffer *(*cpu_buffer_from_ptr)(void *, size_t);
};

namespace {

Ggml ggml;
const Kernels *kernels;
BufferType panels_type;
bool enabled;
int own_threads = 1;   // for packing and replaying
bool has_graph_ended;  // the next node to be planned begins another
bool is_encoding;      // only while a vision encoder's graph runs
Shortlist *shortlist;  // only during a drafter's pass
Journal *journal;      // only during a pass that may be rolled back
int64_t stock_products, expert_bytes;

bool is_packed(const Tensor &tensor) {
    return tensor.extra == PACKED && tensor.buffer && tensor.buffer->buft == &panels_type;
}

// Stock's repacked weights have layouts of their own. A view of something computed is no weight.
bool is_readable_weight(const Tensor &tensor) {
    if (!tensor.buffer || (tensor.view_src ? tensor.view_src : &tensor)->op != Op::NONE)
        return false;
    BufferType *type = tensor.buffer->buft;
    return matrix_format(tensor) &&
           (type == &panels_type || (type->is_host && type->is_host(type)));
}

bool covers_matmul(const Tensor &op) {
    const bool hadamard = op.op == Op::MUL_MAT && op.op_params[1] != 0;  // stock has a quicker way
    return !hadamard && is_readable_weight(*op.src[0]) && has_rows_of(Type::F32, op.src[1]) &&
           has_rows_of(Type::F32, &op);
}

bool covers_attention(const Tensor &op) {
    const Tensor *k = op.src[1], *v = op.src[2];
    const bool halves = has_rows_of(Type::F16, k) && has_rows_of(Type::F16, v);
    const bool quantised = k->type == Type::Q8_0 && v->type == Type::Q8_0;
    return has_rows_of(Type::F32, op.src[0]) && (halves || quantised) &&
           has_rows_of(Type::F16, op.src[3]) && k->ne[0] % 16 == 0 && v->ne[0] % 16 == 0 &&
           k->ne[2] == v->ne[2];
}

bool covers_delta_net(const Tensor &op) { return op.src[2]->ne[0] % WIDEST_VECTOR == 0; }

bool covers_convolution(const Tensor &op) {
    return has_rows_of(Type::F32, op.src[0]) && has_rows_of(Type::F32, op.src[1]) &&
           op.ne[0] % WIDEST_VECTOR == 0 && op.src[1]->ne[0] <= MOST_TAPS;
}

bool scales_rows(const Tensor &op) {
    const Tensor &factors = *op.src[1];
    return factors.ne[0] == 1 && std::equal(op.ne + 1, op.ne + 4, factors.ne + 1) &&
           op.ne[0] % WIDEST_VECTOR == 0 && is_contiguous_floats(op) &&
           is_contiguous_floats(*op.src[0]) && is_contiguous_floats(factors);
}

// GET_ROWS on panels lets tied embeddings share one tensor with the output layer.
const Kernel get_rows = {
    [](const Tensor &op, int threads) { return threads * round_up<size_t>(op.src[0]->nb[1], 64); },
    [](Tensor &op, const Thread &thread) {
        const Tensor &table = *op.src[0], &ids = *op.src[1];
        char *blocks = thread.work + thread.index * round_up<size_t>(table.nb[1], 64);
        for (int64_t i = thread.index; i < ids.ne[0] * ids.ne[1] * ids.ne[2]; i += thread.count) {
            const int64_t i0 = i % ids.ne[0], i1 = i / ids.ne[0] % ids.ne[1],
                          i2 = i / ids.ne[0] / ids.ne[1];
            const int32_t id =
                *(const int32_t *)(ids.data + i0 * ids.nb[0] + i1 * ids.nb[1] + i2 * ids.nb[2]);
            char *to = op.data + i0 * op.nb[1] + i1 * op.nb[2] + i2 * op.nb[3];
            read_row(*kernels, table, (i2 * table.ne[2] + i1) * table.ne[1] + id,
                     table.type == Type::F32 ? to : blocks);
            if (table.type != Type::F32)
                ggml.get_type_traits(table.type)->to_float(blocks, (float *)to, table.ne[0]);
        }
    },
};

const Kernel attention_by_sequence = {
    [](const Tensor &op, int threads) {
        return sequence_attention.plan(op, kernels->attention, threads);
    },
    [](Tensor &op, const Thread &thread) {
        if (!std::count(op.ne, op.ne + 4, 0))
            sequence_attention.compute(op, kernels->attention, thread);
    },
};

const Kernel shortlisted_matmul = {
    [](const Tensor &op, int threads) { return shortlist->plan(op, *kernels, threads); },
    [](Tensor &op, const Thread &thread) { shortlist->compute(op, *kernels, thread); },
};

const Kernel *kernel_for(const Tensor &op) {
    if (!enabled) return nullptr;
    const bool stays_in_bytes = op.op == Op::MUL_MAT && op.src[0]->type == Type::Q8_0 &&
                                kernels->has_byte_dot_products;
    if (is_encoding && !stays_in_bytes)
        if (const Kernel *kernel = encoder_kernel_for(op, *kernels)) return kernel;
    switch (op.op) {
    case Op::MUL_MAT:
    case Op::MUL_MAT_ID:
        if (!covers_matmul(op)) return nullptr;
        return shortlist && shortlist->covers(op) ? &shortlisted_matmul : &kernels->matmul;
    case Op::FLASH_ATTN_EXT:
        if (!covers_attention(op)) return nullptr;
        return sequence_attention.covers(op) ? &attention_by_sequence : &kernels->attention;
    case Op::GET_ROWS: return is_packed(*op.src[0]) && op.type == Type::F32 ? &get_rows : nullptr;
    case Op::GATED_DELTA_NET: return covers_delta_net(op) ? &kernels->delta_net : nullptr;
    case Op::SSM_CONV: return covers_convolution(op) ? &kernels->convolution : nullptr;
    case Op::MUL: return scales_rows(op) ? &kernels->scale_rows : nullptr;
    default: return nullptr;
    }
}

// The bytes of the experts that a MUL_MAT_ID reads. Each is read once, however many tokens it has.
int64_t touched_bytes(const Tensor &op) {
    const Tensor &experts = *op.src[0], &ids = *op.src[2];
    std::vector<bool> is_touched(experts.ne[2]);
    for (int64_t token = 0; token < ids.ne[1]; token++) {
        const int32_t *chosen = (const int32_t *)(ids.data + token * ids.nb[1]);
        for (int64_t slot = 0; slot < ids.ne[0]; slot++)
            if (chosen[slot] >= 0) is_touched[chosen[slot]] = true;
    }
    return std::count(is_touched.begin(), is_touched.end(), true) * experts.nb[2];
}

struct Plugin final : ExtraBufferType, TensorTraits {
    // At load, weights have no data yet. Afterwards any operation works, since work_size unpacks.
    bool supports_op(void *, const Tensor *op) override {
        for (const Tensor *source : op->src)
            if (source && source->buffer && source->buffer->buft == &panels_type && source->data)
                return true;
        const bool reads_rows =
            op->op == Op::MUL_MAT || op->op == Op::MUL_MAT_ID || op->op == Op::GET_ROWS;
        return enabled && reads_rows && is_readable_weight(*op->src[0]) && op->src[0]->ne[1] > 1;
    }

    TensorTraits *get_tensor_traits(const Tensor *) override { return this; }

    // ggml asks this of every node, on one thread, before a graph runs. So here a weight that the
    // graph views, or hands to a stock kernel, can safely go back to ggml's layout for good.
    bool work_size(int threads, const Tensor *op, size_t &size) override {
        if (std::exchange(has_graph_ended, false)) {
            sequence_attention.forget_graph();
            fusions.forget_graph();
        }
        if (op->op == Op::SET_ROWS) sequence_attention.note_write(*op);
        const Kernel *kernel = kernel_for(*op);
        const bool reads_panels = kernel && op->op != Op::MUL;
        for (Tensor *const *source = op->src + reads_panels; source < std::end(op->src); source++)
            if (*source && is_packed(**source)) unpack_tensor(*kernels, **source);
        const bool rounds_by_batch =
            op->op == Op::MUL_MAT || op->op == Op::MUL_MAT_ID || op->op == Op::FLASH_ATTN_EXT;
        stock_products += rounds_by_batch && !kernel;
        if (std::count(op->ne, op->ne + 4, 0)) return kernel != nullptr;
        // A fused step needs no more of the work buffer than the nodes that it replaces.
        if (enabled) fusions.note(*op, kernel, *kernels, journal);
        if (kernel) size = kernel->work_size(*op, threads);
        return kernel != nullptr;
    }

    bool compute_forward(ComputeParams *params, Tensor *op) override {
        if (params->ith == 0) has_graph_ended = true;
        if (params->ith == 0 && op->op == Op::MUL_MAT_ID) expert_bytes += touched_bytes(*op);
        Fusions::Step *step = fusions.step_for(*op);
        const Kernel *kernel = step ? step->kernel : kernel_for(*op);
        if (kernel)
            kernel->compute(step ? step->op : *op, {params->ith, params->nth, params->wdata,
                                                    ggml.barrier, params->threadpool});
        return step || kernel;
    }
} plugin;

size_t plain_size(const Tensor &tensor) { return tensor.ne[3] * tensor.nb[3]; }

void set_tensor(Buffer *, Tensor *tensor, const void *data, size_t offset, size_t size) {
    if (size == plain_size(*tensor) && matrix_format(*tensor))
        return pack_tensor(*kernels, *tensor, (const char *)data, own_threads);
    if (is_packed(*tensor)) unpack_tensor(*kernels, *tensor);
    memcpy(tensor->data + offset, data, size);
}

void get_tensor(Buffer *, const Tensor *tensor, void *data, size_t offset, size_t size) {
    Tensor &whole = *(tensor->view_src ? tensor->view_src : const_cast<Tensor *>(tensor));
    if (is_packed(whole)) unpack_tensor(*kernels, whole);
    memcpy(data, tensor->data + offset, size);
}

Buffer *alloc_buffer(BufferType *type, size_t size) {
    BufferType *plain = ggml.cpu_buffer_type();
    Buffer *buffer = plain->alloc_buffer(plain, size);
    if (!buffer) return nullptr;
    buffer->buft = type;
    buffer->set_tensor = set_tensor;
    buffer->get_tensor = get_tensor;
    buffer->memset_tensor = buffer->cpy_tensor = nullptr;
#if defined(__linux__)
    constexpr uintptr_t HUGE_PAGE = 2 << 20;  // weights in huge pages stream faster
    const uintptr_t base = (uintptr_t)ggml.buffer_get_base(buffer),
                    start = round_up(base, HUGE_PAGE);
    if (start < base + size)
        madvise((void *)start, (base + size - start) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return buffer;
}

}  // namespace
}  // namespace draftscope

using namespace draftscope;
#if defined(_WIN32)
#define EXPORT extern "C" __declspec(dllexport)
#else
#define EXPORT extern "C" __attribute__((visibility("default")))
#endif

EXPORT const char *draftscope_source_digest() { return SOURCE_DIGEST; }

// Returns the instruction set's name, or null if this processor has none of them. The first choice
// stands, since weights are packed for it.
EXPORT const char *draftscope_choose(const char *cap) {
    if (!kernels) kernels = best_kernels(cap);
    return kernels ? kernels->name : nullptr;
}

EXPORT void draftscope_set_codebook(Type type, const uint16_t *entries, int count) {
    codebook_of(type).fill(entries, count);
}

// Must come before the first model loads, since ggml then copies its list of buffer types.
EXPORT void draftscope_install(const Ggml *functions) {
    if (!panels_type.context) {
        ggml = *functions;
        panels_type.get_name = [](BufferType *) { return "CPU_PANELS"; };
        panels_type.alloc_buffer = alloc_buffer;
        panels_type.get_alignment = [](BufferType *) { return size_t(64); };
        panels_type.get_alloc_size = [](BufferType *, const Tensor *tensor) {
            return matrix_format(*tensor) ? packed_size(*kernels, *tensor) : plain_size(*tensor);
        };
        panels_type.device = ggml.reg_dev_get(ggml.cpu_reg(), 0);
        panels_type.context = static_cast<ExtraBufferType *>(&plugin);
        // An empty buffer is a block from ggml's own operator new, of room for 15 types or more.
        prepend(ggml.extra_buffer_types(), &panels_type, ggml.cpu_buffer_from_ptr(nullptr, 0),
                sizeof(Buffer));
    }
}

EXPORT void draftscope_share_openmp(decltype(run_on_openmp) parallel) { run_on_openmp = parallel; }

// For the loads and passes from now on. Packing and replaying use `threads`.
EXPORT void draftscope_enable(bool on, int threads) {
    enabled = on;
    own_threads = threads;
    has_graph_ended = true;  // also one that was aborted before its first node
    shortlist = nullptr;
    is_encoding = false;
}

// The graphs from now on are a vision encoder's, or no longer. draftscope_enable ends that too.
EXPORT void draftscope_set_encoding(bool on) { is_encoding = on; }

// How many matrix products and attentions have been left to the stock kernels so far.
EXPORT int64_t draftscope_stock_products() { return stock_products; }

// How many bytes of experts' weights the CPU has read so far, on any kernels.
EXPORT int64_t draftscope_expert_bytes() { return expert_bytes; }

EXPORT void *draftscope_new_shortlist() { return new Shortlist; }

EXPORT void draftscope_free_shortlist(void *handle) {
    if (shortlist == handle) shortlist = nullptr;
    delete (Shortlist *)handle;
}

// Until the next draftscope_enable.
EXPORT void draftscope_use_shortlist(void *handle, int vocabulary, int leading, const int32_t *ids,
                                     int count) {
    shortlist = (Shortlist *)handle;
    shortlist->choose(vocabulary, leading, ids, count);
}

EXPORT void *draftscope_new_journal() { return new Journal; }

EXPORT void draftscope_free_journal(void *handle) { delete (Journal *)handle; }

EXPORT void draftscope_begin_recording(void *handle, int sequences, int length, int tokens) {
    journal = (Journal *)handle;
    journal->begin(sequences, length, tokens);
}

EXPORT void draftscope_end_recording() { journal = nullptr; }

EXPORT void draftscope_begin_dry_transfer() { kv_buffers.begin_dry_transfer(); }

// Fills what a restore left unwritten with the state of the journal's `sequence`, after `kept` of
// its tokens. False if that cannot be done.
EXPORT bool draftscope_end_dry_transfer(void *handle, int sequence, int kept) {
    return ((Journal *)handle)
        ->replay(kv_buffers.end_dry_transfer(), sequence, kept, *kernels, own_threads);
}

// The buffers of a context that is made between these two calls are KvBuffers.
EXPORT void draftscope_begin_context() {
    kv_buffers.take_over(ggml.cpu_buffer_type(), ggml.cpu_buffer_from_ptr);
}

EXPORT void draftscope_end_context() { kv_buffers.give_back(ggml.cpu_buffer_type()); }

// Comes before llama.cpp restores a state, with its cells' positions, or saves one, with none.
EXPORT void draftscope_begin_transfer(const int32_t *positions, size_t count) {
    kv_buffers.begin_transfer(positions, count);
}

// The positions of the cells in the state that was just saved.
EXPORT const int32_t *draftscope_saved_positions(size_t *count) {
    *count = kv_buffers.transferred().size();
    return kv_buffers.transferred().data();
}
