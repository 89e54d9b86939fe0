// Moves rows from ggml's layout into a panel (formats.h).
#pragma once

#include "formats.h"
#include "simd.h"

namespace draftscope {
namespace {

constexpr int PANEL_ROWS = VECTORS * LANES;

// out[j] gets word j, counting from `offset`, of each of LANES rows.
INLINE void load_transposed(Word (&out)[4], const char *const *rows, size_t offset) {
    Word pairs[4];
    UNROLL(i, 4) out[i] = gather128([&](int piece) { return rows[4 * piece + i] + offset; });
    UNROLL(i, 2) zip<32>(out[2 * i], out[2 * i + 1], pairs[i], pairs[i + 2]);
    UNROLL_FOR(int i = 0; i < 4; i += 2) zip<64>(pairs[i], pairs[i + 1], out[i], out[i + 1]);
}

// Packs `bytes` of each of `count` rows, which lie `stride` apart. Meanwhile it prefetches half
// as many bytes as it writes, from `ahead` on.
inline void pack_panel(const Format &format, const char *rows, int count, size_t stride,
                       size_t bytes, char *panel, uintptr_t ahead) {
    const char *row[PANEL_ROWS];
    for (int r = 0; r < PANEL_ROWS; r++) row[r] = rows + (r < count ? r : count - 1) * stride;
    const int words = format.words(), odd = format.odd_bytes();
    for (size_t block = 0; block < bytes; block += format.bytes) {
        for (int first = 0; first < PANEL_ROWS; first += LANES, panel += LANES * format.bytes) {
            const size_t odd_at = block + format.odd_offset();
            if (odd == 2)
                UNROLL(r, LANES) memcpy(panel + 2 * r, row[first + r] + odd_at, 2);
            if (odd == 1)
                UNROLL(r, LANES) panel[r] = row[first + r][odd_at];
            for (int next = 0; next < words; next += 4) {
                const int word = next + 4 <= words ? next : words - 4;  // the last four may overlap
                UNROLL_FOR(int at = 0; at < 8 * LANES; at += 64)
                    __builtin_prefetch((const void *)(ahead + 2 * LANES * word + at), 0, INTO_L2);
                Word four[4];
                load_transposed(four, row + first, block + format.words_offset() + 4 * word);
                UNROLL(j, 4) store(panel + LANES * (odd + 4 * (word + j)), four[j]);
            }
            ahead += LANES * format.bytes / 2;
        }
    }
}

}  // namespace
}  // namespace draftscope
