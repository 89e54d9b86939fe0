#include "packed.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "parallel.h"

namespace draftscope {
namespace {

constexpr size_t PACK_CHUNK_BYTES = 1 << 20;

int64_t panels_per_matrix(const Kernels &kernels, const Tensor &tensor) {
    return ceil_div<int64_t>(tensor.ne[1], kernels.panel_rows);
}

int64_t panel_count(const Kernels &kernels, const Tensor &tensor) {
    return panels_per_matrix(kernels, tensor) * tensor.ne[2] * tensor.ne[3];
}

struct Panel {
    char *data;
    size_t unpacked_offset;
    int rows;
};

Panel panel_at(const Kernels &kernels, const Tensor &tensor, int64_t index) {
    const int64_t panels = panels_per_matrix(kernels, tensor),
                  first = index % panels * kernels.panel_rows;
    return {tensor.data + index * kernels.panel_rows * tensor.nb[1],
            (index / panels * tensor.ne[1] + first) * tensor.nb[1],
            int(std::min<int64_t>(kernels.panel_rows, tensor.ne[1] - first))};
}

void unpack_row(const Kernels &kernels, const Tensor &tensor, const char *panel, int row,
                char *to) {
    const Format &format = *format_of(tensor.type);
    const int lanes = kernels.lanes, lane = row % lanes, odd = format.odd_bytes();
    for (int64_t block = 0; block < tensor.ne[0] / format.columns; block++, to += format.bytes) {
        const char *from = panel + (block * kernels.panel_rows + row - lane) * format.bytes;
        memcpy(to + format.odd_offset(), from + lane * odd, odd);
        for (int word = 0; word < format.words(); word++)
            memcpy(to + format.words_offset() + 4 * word,
                   from + lanes * (odd + 4 * word) + 4 * lane, 4);
    }
}

}  // namespace

const Format *matrix_format(const Tensor &tensor) {
    const Format *format = format_of(tensor.type);
    if (!format || tensor.ne[0] == 0 || tensor.ne[0] % format->columns) return nullptr;
    const size_t row_bytes = tensor.ne[0] / format->columns * format->bytes;
    const bool contiguous = tensor.nb[0] <= size_t(format->bytes) && tensor.nb[1] == row_bytes &&
                            tensor.nb[2] == tensor.ne[1] * row_bytes &&
                            tensor.nb[3] == tensor.ne[2] * tensor.nb[2];
    return contiguous ? format : nullptr;
}

size_t packed_size(const Kernels &kernels, const Tensor &tensor) {
    return panel_count(kernels, tensor) * kernels.panel_rows * tensor.nb[1];
}

void pack_tensor(const Kernels &kernels, Tensor &tensor, const char *source, int threads) {
    const int64_t chunk = ceil_div(PACK_CHUNK_BYTES, kernels.panel_rows * tensor.nb[1]);
    in_parallel(panel_count(kernels, tensor), chunk, threads, [&](int64_t index) {
        const Panel panel = panel_at(kernels, tensor, index);
        kernels.pack(*format_of(tensor.type), source + panel.unpacked_offset, panel.rows,
                     tensor.nb[1], tensor.nb[1], panel.data,
                     uintptr_t(source + panel.unpacked_offset) + kernels.panel_rows * tensor.nb[1]);
    });
    tensor.extra = PACKED;
}

void read_row(const Kernels &kernels, const Tensor &tensor, int64_t row, char *to) {
    const int64_t matrix = row / tensor.ne[1], within = row % tensor.ne[1];
    const Panel panel = panel_at(
        kernels, tensor, matrix * panels_per_matrix(kernels, tensor) + within / kernels.panel_rows);
    unpack_row(kernels, tensor, panel.data, within % kernels.panel_rows, to);
}

void copy_packed_row(const Kernels &kernels, const Tensor &tensor, int64_t row, char *panels,
                     int64_t slot) {
    const Format &format = *format_of(tensor.type);
    const int lanes = kernels.lanes, odd = format.odd_bytes();
    const int from_lane = row % lanes, to_lane = slot % lanes;
    const auto first_block = [&](int64_t index) {  // of the vector of rows that holds this one
        const int64_t within = index % kernels.panel_rows;
        return (index - within) * tensor.nb[1] + (within - index % lanes) * format.bytes;
    };
    const char *from = tensor.data + first_block(row);
    char *to = panels + first_block(slot);
    for (int64_t block = 0; block < tensor.ne[0] / format.columns; block++) {
        memcpy(to + to_lane * odd, from + from_lane * odd, odd);
        for (int word = 0; word < format.words(); word++) {
            const int vector = lanes * (odd + 4 * word);
            memcpy(to + vector + 4 * to_lane, from + vector + 4 * from_lane, 4);
        }
        from += kernels.panel_rows * format.bytes, to += kernels.panel_rows * format.bytes;
    }
}

// Rows only ever move towards the start, so going forwards overwrites no panel that is still to
// come.
void unpack_tensor(const Kernels &kernels, Tensor &tensor) {
    std::vector<char> copy(kernels.panel_rows * tensor.nb[1]);
    for (int64_t index = 0; index < panel_count(kernels, tensor); index++) {
        const Panel panel = panel_at(kernels, tensor, index);
        memcpy(copy.data(), panel.data, copy.size());
        for (int row = 0; row < panel.rows; row++)
            unpack_row(kernels, tensor, copy.data(), row,
                       tensor.data + panel.unpacked_offset + row * tensor.nb[1]);
    }
    tensor.extra = 0;
}

}  // namespace draftscope
