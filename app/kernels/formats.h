// The weight types that the kernels cover, and their layout in a panel.
//
// A panel holds one row in each 32-bit lane of a few vectors. Packing only moves bytes: each of
// ggml's blocks is cut into 32-bit words, and word w of all the lanes' rows becomes one vector. So
// a panel is as large as its rows, and any row can be read back exactly. Where a block is not a
// whole number of words, the bytes left over are its scale, and those of all lanes come first:
//
//     panel = for each block, for each vector of rows: [odd bytes × lanes] [word 0 × lanes] ...
#pragma once

#include "ggml_abi.h"

namespace draftscope {

struct Format {
    Type type;
    int columns, bytes;  // of a block
    bool odd_bytes_last = false;

    constexpr int words() const { return bytes / 4; }
    constexpr int odd_bytes() const { return bytes % 4; }
    constexpr int words_offset() const { return odd_bytes_last ? 0 : odd_bytes(); }
    constexpr int odd_offset() const { return odd_bytes_last ? 4 * words() : 0; }
};

// ggml has no blocks for floats. Ours are whole parts of 8 columns, and at least four words.
constexpr Format FORMATS[] = {
    {Type::Q8_0, 32, 34},         {Type::Q4_0, 32, 18},         {Type::Q4_1, 32, 20},
    {Type::Q5_0, 32, 22},         {Type::Q5_1, 32, 24},         {Type::Q2_K, 256, 84},
    {Type::Q3_K, 256, 110, true}, {Type::Q4_K, 256, 144},       {Type::Q5_K, 256, 176},
    {Type::Q6_K, 256, 210, true}, {Type::IQ4_NL, 32, 18},       {Type::IQ4_XS, 256, 136},
    {Type::IQ1_S, 256, 50},       {Type::IQ1_M, 256, 56},       {Type::IQ2_XXS, 256, 66},
    {Type::IQ2_XS, 256, 74},      {Type::IQ2_S, 256, 82},       {Type::IQ3_XXS, 256, 98},
    {Type::IQ3_S, 256, 110},      {Type::TQ1_0, 256, 54, true}, {Type::TQ2_0, 256, 66, true},
    {Type::Q1_0, 128, 18},        {Type::Q2_0, 64, 18},         {Type::MXFP4, 32, 17},
    {Type::NVFP4, 64, 36},        {Type::F8_E4M3, 16, 16},      {Type::F16, 8, 16},
    {Type::BF16, 8, 16},          {Type::F32, 8, 32},
};

constexpr const Format *format_of(Type type) {
    for (const Format &format : FORMATS)
        if (format.type == type) return &format;
    return nullptr;
}

}  // namespace draftscope
