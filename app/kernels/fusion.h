// Finds nodes of a graph that one kernel can do together, as ggml plans them in order.
//
// - A feed-forward's gate, up and GLU become one gated product, for experts too.
// - A delta net works on its state where it lies in the cache, with no copy out and back.
// - A delta net and its convolution write to the pass's journal, if there is one.
// - In an encoder, a product or a norm takes along its bias, its activation and a residual.
#pragma once

#include <unordered_map>

#include "encoder.h"
#include "journal.h"

namespace draftscope {
namespace {

// The CPY that keeps a convolution's last inputs as its state. A row is a channel's few inputs.
const Kernel store_inputs = {
    [](const Tensor &, int) { return size_t(0); },
    [](Tensor &op, const Thread &thread) {
        const Tensor &x = *op.src[0], *journal = op.src[JOURNAL_SOURCE];
        const int64_t inputs = x.ne[0], channels = x.ne[1],
                      tokens = op.op_params[JOURNAL_TOKENS_PARAM];
        const int64_t first = channels * thread.index / thread.count,
                      end = channels * (thread.index + 1) / thread.count;
        const auto copy_rows = [&](int64_t sequence, int64_t start, char *to) {
            for (int64_t at = start; at < inputs; at++) {  // by column, since rows are so short
                const char *from = x.data + sequence * x.nb[2] + at * int64_t(sizeof(float));
                for (int64_t channel = first; channel < end; channel++)
                    ((float *)to)[channel * (inputs - start) + at - start] =
                        *(const float *)(from + channel * x.nb[1]);
            }
        };
        for (int64_t sequence = 0; sequence < x.ne[2]; sequence++) {
            copy_rows(sequence, 0, op.data + sequence * op.view_src->nb[1]);
            if (journal)
                copy_rows(sequence, -tokens, journal->data + sequence * channels * journal->nb[1]);
        }
    },
};

class Fusions {
  public:
    struct Step {              // what runs in a node's place
        const Kernel *kernel;  // null if another node's step does its work
        Tensor op, states;
    };

    void forget_graph() {
        steps_.clear();
        hidden_in_.clear();
        delta_nets_.clear();
        gathers_.clear();
        recent_products_[0] = recent_products_[1] = leader_ = nullptr;
    }

    Step *step_for(const Tensor &op) {
        if (steps_.empty()) return nullptr;
        const auto found = steps_.find(&op);
        return found == steps_.end() ? nullptr : &found->second;
    }

    // `kernel` is the one that the node would get alone, if it is ours.
    void note(const Tensor &op, const Kernel *kernel, const Kernels &kernels, Journal *journal) {
        for (const Tensor *source : op.src)
            if (source) reveal(source);
        follow_or_lead(op, kernel, kernels);
        if (is_view(op)) return;
        if (op.op == Op::GLU) fuse_gated_product(op, kernels);
        if (op.op == Op::GET_ROWS && kv_buffers.holds(root(*op.src[0]))) gathers_.push_back(&op);
        if (kernel == &kernels.delta_net) delta_nets_.push_back(&op);
        if (op.op == Op::CPY) {
            const Tensor &source = root(*op.src[0]);
            if (is_among(delta_nets_, &source)) fuse_delta_net(source, op, kernels, journal);
            if (source.op == Op::CONCAT) take_over_convolution_store(source, op, journal);
        }
        recent_products_[0] = recent_products_[1];
        recent_products_[1] = kernel == &kernels.matmul ? &op : nullptr;
    }

  private:
    static bool is_view(const Tensor &op) { return op.op >= Op::RESHAPE && op.op <= Op::TRANSPOSE; }
    static const Tensor &root(const Tensor &x) { return x.view_src ? *x.view_src : x; }

    static bool is_among(const std::vector<const Tensor *> &nodes, const Tensor *node) {
        return std::find(nodes.rbegin(), nodes.rend(), node) != nodes.rend();
    }

    // Whether this CPY writes floats to a row of a cache for each of so many sequences. Some
    // architectures view a row as a matrix, and some all the rows as one.
    static bool stores_rows(const Tensor &op, int64_t sequences) {
        const Tensor *cache = op.view_src;
        if (op.type != Type::F32 || op.src[0]->type != Type::F32 || !cache ||
            !kv_buffers.holds(*cache))
            return false;
        if (op.ne[1] * op.ne[2] * op.ne[3] == 1)
            return sequences == 1 || op.ne[0] == sequences * cache->ne[0];
        if (op.ne[2] * op.ne[3] == 1 && op.nb[1] == cache->nb[1]) return op.ne[1] == sequences;
        return op.nb[1] == op.ne[0] * sizeof(float) && op.nb[2] == cache->nb[1] &&
               op.ne[2] == sequences;
    }

    // A follower works in place, so it overwrites nothing that its leader has yet to read.
    void follow_or_lead(const Tensor &op, const Kernel *kernel, const Kernels &kernels) {
        const bool is_in_place =
            leader_ && op.data == leader_->data && std::equal(op.ne, op.ne + 4, leader_->ne);
        if (is_in_place && kernel == &kernels.rowwise && is_elementwise(op)) {
            Step &step =
                steps_.try_emplace(leader_, Step{leader_kernel_, *leader_, {}}).first->second;
            Tensor **free =
                std::find(step.op.src + FIRST_FOLLOWER_SOURCE, std::end(step.op.src), nullptr);
            if (free != std::end(step.op.src)) {
                *free = const_cast<Tensor *>(&op);
                steps_[&op] = {};
                return;
            }
        }
        // ggml fuses a MUL with an RMS_NORM before it, and then never offers it to us.
        const bool can_lead = (kernel == &kernels.rowwise && op.op != Op::MUL) ||
                              kernel == &kernels.dense_matmul ||
                              kernel == &kernels.dense_f32_matmul;
        leader_ = can_lead ? &op : nullptr, leader_kernel_ = kernel;
    }

    // The three must be neighbours, or ggml may have reused the input's memory by the GLU's turn.
    void fuse_gated_product(const Tensor &glu, const Kernels &kernels) {
        const Tensor *gate = glu.src[0], *up = glu.src[1];
        const GluOp activation = GluOp(glu.op_params[0]);
        if (!up || !std::is_permutation(glu.src, glu.src + 2, recent_products_) || gate == up ||
            (activation != GluOp::SWIGLU && activation != GluOp::GEGLU) ||
            (gate->flags | up->flags) & TENSOR_FLAG_OUTPUT)
            return;
        const Tensor &weights = *up->src[0], &gate_weights = *gate->src[0];
        if (gate->src[1] != up->src[1] || gate->src[2] != up->src[2] ||
            weights.type != gate_weights.type ||
            !std::equal(weights.ne, weights.ne + 4, gate_weights.ne))
            return;
        Tensor fused = *up;
        fused.data = glu.data;
        fused.src[GATE_SOURCE] = gate->src[0];
        fused.op_params[GATE_ACTIVATION_PARAM] = int32_t(activation);
        steps_[&glu] = {&kernels.matmul, fused, {}};
        steps_[gate] = steps_[up] = {};
        hidden_in_[gate] = hidden_in_[up] = &glu;
        leader_ = nullptr;  // a gated product takes no followers
    }

    // A later node wants a product that a fusion would never write, so that fusion is given up.
    void reveal(const Tensor *product) {
        if (product->op != Op::MUL_MAT && product->op != Op::MUL_MAT_ID) return;
        const auto found = hidden_in_.find(product);
        if (found == hidden_in_.end()) return;
        const Tensor *glu = found->second;
        for (const Tensor *node : {glu, (const Tensor *)glu->src[0], (const Tensor *)glu->src[1]})
            steps_.erase(node);
    }

    void fuse_delta_net(const Tensor &op, const Tensor &store, const Kernels &kernels,
                        Journal *journal) {
        const int64_t *const shape = op.src[2]->ne;  // head size, heads, tokens, sequences
        const bool keeps_snapshots = op.op_params[0] > 1;
        if (keeps_snapshots || !stores_rows(store, shape[3])) return;
        Step &step = steps_[&op] = {&kernels.delta_net, op, store};
        if (journal && journal->expects(shape[3], shape[2])) {
            step.op.src[JOURNAL_SOURCE] = journal->add_delta_net(store, shape[1], shape[0]);
            step.op.op_params[JOURNAL_TOKENS_PARAM] = journal->tokens();
        }
        const Tensor &gather = root(*op.src[5]);
        if (!is_among(gathers_, &gather) || gather.ne[1] != shape[3] ||
            !gathers_same_rows(gather, store))
            return;
        step.states.nb[3] = store.view_src->nb[1];
        step.op.src[5] = step.op.src[FINAL_STATE_SOURCE] = &step.states;
        steps_[&gather] = steps_[&store] = {};
    }

    // False in a pass in which llama.cpp moves states to other rows.
    static bool gathers_same_rows(const Tensor &gather, const Tensor &store) {
        const Tensor &cache = *gather.src[0], &rows = *gather.src[1];
        if (root(rows).op != Op::NONE) return false;
        for (int64_t index = 0; index < rows.ne[0]; index++)
            if (cache.data + ((const int32_t *)rows.data)[index] * cache.nb[1] !=
                store.data + index * cache.nb[1])
                return false;
        return true;
    }

    // `inputs` has a row for each channel: its old state, and then the pass's tokens.
    void take_over_convolution_store(const Tensor &inputs, const Tensor &store, Journal *journal) {
        const Tensor &last = *store.src[0];
        const int64_t length = inputs.ne[0] - last.ne[0];
        if (inputs.op_params[0] != 0 || last.data != inputs.data + length * sizeof(float) ||
            last.ne[1] != inputs.ne[1] || last.nb[1] != inputs.nb[1] ||
            !stores_rows(store, last.ne[2]))
            return;
        Step &step = steps_[&store] = {&store_inputs, store, {}};
        if (journal && journal->expects(last.ne[2], length)) {
            step.op.src[JOURNAL_SOURCE] = journal->add_convolution(store, last.ne[1], last.ne[0]);
            step.op.op_params[JOURNAL_TOKENS_PARAM] = journal->tokens();
        }
    }

    std::unordered_map<const Tensor *, Step> steps_;                // by node
    std::unordered_map<const Tensor *, const Tensor *> hidden_in_;  // a gate's or an up's GLU
    std::vector<const Tensor *> delta_nets_, gathers_;              // gathers read a cache's rows
    const Tensor *recent_products_[2] = {};  // the last two nodes; null for any but our products
    const Tensor *leader_ = nullptr;         // the node that the next one may follow
    const Kernel *leader_kernel_ = nullptr;
} fusions;

}  // namespace
}  // namespace draftscope
