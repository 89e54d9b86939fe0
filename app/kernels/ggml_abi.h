// The few ggml types that the kernels touch, as the pinned llama-cpp-python lays them out.
// tests/kernels/abi.cpp holds every offset and number here against that release's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace draftscope {

enum class Type : int32_t {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q4_1 = 3,
    Q5_0 = 6,
    Q5_1 = 7,
    Q8_0 = 8,
    Q2_K = 10,
    Q3_K = 11,
    Q4_K = 12,
    Q5_K = 13,
    Q6_K = 14,
    IQ2_XXS = 16,
    IQ2_XS = 17,
    IQ3_XXS = 18,
    IQ1_S = 19,
    IQ4_NL = 20,
    IQ3_S = 21,
    IQ2_S = 22,
    IQ4_XS = 23,
    I32 = 26,
    I64 = 27,
    IQ1_M = 29,
    BF16 = 30,
    TQ1_0 = 34,
    TQ2_0 = 35,
    MXFP4 = 39,
    NVFP4 = 40,
    Q1_0 = 41,
    Q2_0 = 42,
    F8_E4M3 = 43,
};

enum class Op : int32_t {
    NONE = 0,
    ADD = 2,
    MUL = 6,
    CONCAT = 21,
    NORM = 23,
    MUL_MAT = 28,
    MUL_MAT_ID = 29,
    CPY = 33,
    RESHAPE = 35,
    VIEW = 36,
    PERMUTE = 37,
    TRANSPOSE = 38,
    GET_ROWS = 39,
    SET_ROWS = 41,
    CLAMP = 47,
    FLASH_ATTN_EXT = 71,
    SSM_CONV = 73,
    GATED_DELTA_NET = 83,
    UNARY = 89,
    GLU = 98,
};

enum class UnaryOp : int32_t { GELU = 8 };
enum class GluOp : int32_t { GEGLU = 1, SWIGLU = 2 };

constexpr int32_t TENSOR_FLAG_OUTPUT = 2;
constexpr int MOST_SOURCES = 10;

struct Buffer;
struct BufferType;

struct Tensor {  // ggml_tensor
    Type type;
    Buffer *buffer;
    int64_t ne[4];
    size_t nb[4];
    Op op;
    int32_t op_params[16];
    int32_t flags;
    Tensor *src[MOST_SOURCES];
    Tensor *view_src;
    size_t view_offs;
    char *data;
    char name[64];
    uintptr_t extra;  // the CPU backend's to use; zero in a new tensor
    char padding[8];
};

struct ComputeParams {  // ggml_compute_params: one thread's view of an operation
    int ith, nth;
    size_t wsize;
    char *wdata;
    void *threadpool;
    bool use_ref;
};

struct TypeTraits {  // the start of ggml_type_traits
    const char *type_name;
    int64_t blck_size, blck_size_interleave;
    size_t type_size;
    bool is_quantized;
    void (*to_float)(const void *, float *, int64_t);
};

using Unused = void (*)();

struct BufferType {  // ggml_backend_buffer_type
    const char *(*get_name)(BufferType *);
    Buffer *(*alloc_buffer)(BufferType *, size_t);
    Unused alloc_buffer_n;
    size_t (*get_alignment)(BufferType *);
    Unused get_max_size;
    size_t (*get_alloc_size)(BufferType *, const Tensor *);
    Unused get_alloc_size_n;
    bool (*is_host)(BufferType *);
    void *device;
    void *context;
};

struct Buffer {  // the start of ggml_backend_buffer
    void (*free_buffer)(Buffer *);
    Unused get_base, init_tensor, memset_tensor;
    void (*set_tensor)(Buffer *, Tensor *, const void *, size_t offset, size_t size);
    void (*get_tensor)(Buffer *, const Tensor *, void *, size_t offset, size_t size);
    Unused set_tensor_2d, get_tensor_2d, cpy_tensor;
    void (*clear)(Buffer *, uint8_t value);
    Unused reset, set_tensor_n, get_tensor_n, cpy_tensor_n;
    BufferType *buft;
};

// ggml calls these two through their virtual tables, so the order of the methods is fixed.
struct TensorTraits {  // ggml::cpu::tensor_traits
    virtual ~TensorTraits() = default;
    virtual bool work_size(int threads, const Tensor *op, size_t &size) = 0;
    virtual bool compute_forward(ComputeParams *params, Tensor *op) = 0;
};

struct ExtraBufferType {  // ggml::cpu::extra_buffer_type
    virtual ~ExtraBufferType() = default;
    virtual bool supports_op(void *device, const Tensor *op) = 0;
    virtual TensorTraits *get_tensor_traits(const Tensor *op) = 0;
};

}  // namespace draftscope
