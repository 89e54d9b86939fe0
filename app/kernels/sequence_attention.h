// Splits a pass's attention into one operation for each sequence, over its cells by position.
//
// Sequences share one pool of cells, and llama.cpp lists a sequence's cells in the order in which
// they lie there. That order depends on what else has run, and sums round by their order. Sorted
// by position, a sequence gets the bits that it would get alone in an empty cache.
#pragma once

#include <deque>
#include <unordered_map>

#include "kv_buffers.h"

namespace draftscope {
namespace {

class SequenceAttention {
  public:
    // ggml plans every node of a graph, and then computes them. This comes before the planning.
    void forget_graph() {
        written_cells_.clear();
        positions_.clear();
        runs_.clear();
        parts_.clear();
    }

    // SET_ROWS on a KV cache tells which cell each token of the pass goes to.
    void note_write(const Tensor &op) {
        if (is_input(op.src[1]) && op.src[1]->type == Type::I64)
            written_cells_[op.data] = (const int64_t *)op.src[1]->data;
    }

    // Where this is false the cells stay in llama.cpp's order: on an RPC server, and for a head
    // that only reads its target's cache.
    bool covers(const Tensor &op) const {
        const Tensor &keys = *op.src[1], *mask = op.src[3], *kv_rows = op.src[5];
        return kv_buffers.holds(keys) && written_cells_.count(keys.data) && keys.ne[3] == 1 &&
               is_input(kv_rows) && is_input(mask) && mask->ne[2] == 1;
    }

    // Returns the size of the work buffer. Each part has its own piece, so none waits for another.
    size_t plan(const Tensor &op, const Kernel &attention, int threads) {
        std::vector<Run> &runs = runs_[op.src[3]];  // the layers of a cache share a mask
        if (runs.empty()) runs = find_runs(op);
        std::deque<Part> &parts = parts_[&op];
        parts.clear();
        size_t size = 0;
        for (Run &run : runs) {
            Part &part = parts.emplace_back(op, run, size);
            size += attention.work_size(part.op, threads);
        }
        return size;
    }

    void compute(const Tensor &op, const Kernel &attention, const Thread &thread) {
        for (Part &part : parts_.at(&op)) {
            Thread shifted = thread;
            shifted.work += part.work_offset;
            attention.compute(part.op, shifted);
        }
    }

  private:
    static constexpr uint16_t MASKED = 0xfc00;  // −∞ as a half

    struct Run {  // consecutive tokens of the pass that belong to one sequence
        int64_t slice, first_token, tokens;
        int32_t first_position;
        std::vector<int32_t> cells;  // those that any of its tokens sees, by position
        std::vector<uint16_t> mask;  // a row for each token, and a column for each of those cells
    };

    struct Part {  // a FLASH_ATTN_EXT for one run
        Tensor op, queries, mask, kv_rows;
        size_t work_offset;

        Part(const Tensor &whole, Run &run, size_t offset)
            : op(whole), queries(*whole.src[0]), mask{}, kv_rows{}, work_offset(offset) {
            const int64_t token = run.slice * queries.ne[1] + run.first_token;
            op.data += token * queries.ne[2] * op.nb[1];
            op.op_params[FIRST_POSITION_PARAM] = run.first_position + 1;
            op.src[0] = &queries, op.src[3] = &mask, op.src[5] = &kv_rows;
            queries.data += run.slice * queries.nb[3] + run.first_token * queries.nb[1];
            queries.ne[1] = run.tokens, queries.ne[3] = 1;
            mask.data = (char *)run.mask.data();
            mask.ne[2] = mask.ne[3] = 1;
            mask.nb[1] = run.cells.size() * sizeof(uint16_t);
            kv_rows.data = (char *)run.cells.data();
            kv_rows.ne[0] = run.cells.size();
        }
    };

    struct Slice {  // llama.cpp's: tokens of one or more sequences, and the cells of them all
        int64_t index, tokens, columns;
        const int32_t *cells;  // by column; padded with -1
        const Tensor &mask;
        std::vector<int32_t> &positions;  // by cell

        const uint16_t *mask_row(int64_t token) const {
            return (const uint16_t *)(mask.data + index * mask.nb[3] + token * mask.nb[1]);
        }

        int32_t position_of(int64_t column) const { return positions[cells[column]]; }

        // That of the latest cell that the token sees; -1 if it sees none with a position.
        int64_t latest_column(int64_t token) const {
            const uint16_t *row = mask_row(token);
            int64_t found = -1;
            for (int64_t column = 0, latest = -1; column < columns && cells[column] >= 0; column++)
                if (row[column] != MASKED && position_of(column) > latest)
                    found = column, latest = position_of(column);
            return found;
        }

        int64_t column_of(int64_t cell) const {
            const int32_t *found = std::find(cells, cells + columns, cell);
            return found == cells + columns ? -1 : found - cells;
        }

        bool sees(int64_t token, int64_t column) const {
            return column >= 0 && mask_row(token)[column] != MASKED;
        }
    };

    static bool is_input(const Tensor *tensor) {
        return tensor && tensor->op == Op::NONE && tensor->data;
    }

    // A cache's first mask has a row for each token that was written. Gemma 4's last layers have a
    // second one, with rows only for the tokens that get logits.
    std::vector<Run> find_runs(const Tensor &op) {
        const Tensor &queries = *op.src[0], &keys = *op.src[1], &kv_rows = *op.src[5];
        const int64_t tokens = queries.ne[1];
        std::vector<int32_t> *&positions = positions_[&kv_rows];
        const int64_t *written = positions ? nullptr : written_cells_.at(keys.data);
        if (written) {
            positions = &kv_buffers.positions(keys);
            for (int64_t token = 0; token < tokens * queries.ne[3]; token++)
                (*positions)[written[token]] = -1;
        }
        std::vector<Run> runs;
        for (int64_t index = 0; index < queries.ne[3]; index++) {
            const int32_t *cells = (const int32_t *)(kv_rows.data + index * kv_rows.nb[1]);
            const Slice slice = {index, tokens, kv_rows.ne[0], cells, *op.src[3], *positions};
            const int64_t *own_cells = written ? written + index * tokens : nullptr;
            const auto own_column = [&](int64_t token) {
                return own_cells ? slice.column_of(own_cells[token]) : slice.latest_column(token);
            };
            for (int64_t first = 0, end = 1; first < tokens; first = end++) {
                // A token that sees the cell of the token before it is of the same sequence.
                while (end < tokens && slice.sees(end, own_column(end - 1))) end++;
                if (own_cells) note_positions(slice, first, end, own_cells);
                runs.push_back(sorted_run(slice, first, end));
            }
        }
        return runs;
    }

    // A run's tokens follow the latest of the older cells that its first token sees.
    static void note_positions(const Slice &slice, int64_t first, int64_t end,
                               const int64_t *own_cells) {
        const int64_t before = slice.latest_column(first);
        int32_t position = before < 0 ? 0 : slice.position_of(before) + 1;
        for (int64_t token = first; token < end; token++)
            slice.positions[own_cells[token]] = position++;
    }

    static Run sorted_run(const Slice &slice, int64_t first, int64_t end) {
        std::vector<uint16_t> seen(slice.columns);
        for (int64_t token = first; token < end; token++) {
            const uint16_t *row = slice.mask_row(token);
            for (int64_t column = 0; column < slice.columns; column++)
                seen[column] |= row[column] ^ MASKED;
        }
        std::vector<int32_t> columns;
        for (int32_t column = 0; column < slice.columns; column++)
            if (seen[column] && slice.cells[column] >= 0) columns.push_back(column);
        const auto is_earlier = [&](int32_t a, int32_t b) {
            return slice.position_of(a) < slice.position_of(b);
        };
        if (!std::is_sorted(columns.begin(), columns.end(), is_earlier))
            std::stable_sort(columns.begin(), columns.end(), is_earlier);

        const size_t count = columns.size();
        const int32_t first_position = count ? std::max(slice.position_of(columns[0]), 0) : 0;
        Run run = {slice.index, first, end - first, first_position, {}, {}};
        run.cells.resize(count);
        run.mask.resize(count * run.tokens);
        for (size_t at = 0; at < count; at++) run.cells[at] = slice.cells[columns[at]];
        for (int64_t token = first; token < end; token++) {
            const uint16_t *from = slice.mask_row(token);
            uint16_t *to = run.mask.data() + (token - first) * count;
            for (size_t at = 0; at < count; at++) to[at] = from[columns[at]];
        }
        return run;
    }

    std::unordered_map<const char *, const int64_t *> written_cells_;  // by a cache's data
    std::unordered_map<const Tensor *, std::vector<int32_t> *> positions_;  // by kv_rows
    std::unordered_map<const Tensor *, std::vector<Run>> runs_;  // by mask
    std::unordered_map<const Tensor *, std::deque<Part>> parts_;  // by node
} sequence_attention;

}  // namespace
}  // namespace draftscope
