// The codebooks (ggml's "grids") of IQ1, IQ2 and IQ3. codebooks.py fills them at start-up.
//
// An entry has 16 bits, and names the magnitude of each of its columns by its rank among the
// type's magnitudes. IQ3 has 4 columns of a nibble each. The others have 8 columns of 2 bits each,
// and a byte holds four of them in the order 0, 2, 1, 3.
#pragma once

#include "ggml_abi.h"

namespace draftscope {

struct Codebook {
    static constexpr int MOST_ENTRIES = 2048;

    alignas(64) uint8_t planes[2][MOST_ENTRIES];  // the entries' low bytes, and their high bytes
    uint16_t entries[MOST_ENTRIES];

    void fill(const uint16_t *from, int count) {
        for (int index = 0; index < count; index++) {
            entries[index] = from[index];
            planes[0][index] = from[index] & 0xff, planes[1][index] = from[index] >> 8;
        }
    }
};

// IQ1_M shares IQ1_S's. ggml numbers the others from IQ2_XXS to IQ2_S.
inline Codebook codebooks[int(Type::IQ2_S) - int(Type::IQ2_XXS) + 1];

constexpr Codebook &codebook_of(Type type) {
    return codebooks[int(type == Type::IQ1_M ? Type::IQ1_S : type) - int(Type::IQ2_XXS)];
}

}  // namespace draftscope
