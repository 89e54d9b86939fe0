// Runs operations on the kernels without llama.cpp, so that sanitisers and qemu-user can run them.
//
//     runner ISA < operations > results
//
// tests/support/kernel_runner.py writes the input. Every buffer is allocated at its exact size and
// starts as NaNs, so that a read beyond it or before a write shows.
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "codebook.h"
#include "encoder.h"
#include "packed.h"

using namespace draftscope;

namespace {

struct Barrier {
    int threads, waiting = 0, round = 0;
    std::mutex mutex{};
    std::condition_variable passed{};

    static void wait(void *pointer) {
        Barrier &self = *(Barrier *)pointer;
        std::unique_lock<std::mutex> lock(self.mutex);
        const int round = self.round;
        if (++self.waiting == self.threads)
            self.waiting = 0, self.round++, self.passed.notify_all();
        self.passed.wait(lock, [&] { return self.round != round; });
    }
};

int64_t number() {
    int64_t value;
    return fread(&value, sizeof value, 1, stdin) ? value : -1;
}

std::list<std::vector<char>> buffers;
char *allocate(size_t size) { return buffers.emplace_back(size, char(0xff)).data(); }

// Returns the size of its data, or 0 for a tensor that is absent.
size_t read_tensor(Tensor &tensor) {
    const size_t size = number();
    if (!size) return 0;
    tensor.type = Type(number());
    for (int64_t &count : tensor.ne) count = number();
    for (size_t &stride : tensor.nb) stride = number();
    return fread(tensor.data = allocate(size), 1, size, stdin);
}

void compute(const Kernel &kernel, Tensor &op, int threads) {
    Barrier barrier{threads};
    char *work = allocate(
        kernel.work_size(op, threads == 1 ? 4 : threads));  // ggml may plan for more than it gets
    std::vector<std::thread> pool;
    for (int index = 0; index < threads; index++)
        pool.emplace_back([&, index] {
            kernel.compute(op, {index, threads, work, Barrier::wait, &barrier});
        });
    for (std::thread &thread : pool) thread.join();
}

void read_codebooks() {
    for (int64_t type; (type = number()) > 0;) {
        std::vector<uint16_t> entries(number());
        const size_t count = fread(entries.data(), 2, entries.size(), stdin);
        codebook_of(Type(type)).fill(entries.data(), count);
    }
}

const Kernel &kernel_for(const Kernels &kernels, Op op) {
    switch (op) {
    case Op::FLASH_ATTN_EXT: return kernels.attention;
    case Op::GATED_DELTA_NET: return kernels.delta_net;
    case Op::SSM_CONV: return kernels.convolution;
    case Op::MUL: return kernels.scale_rows;
    default: return kernels.matmul;
    }
}

// After a delta net's outputs, puts the states that its journal gives for 0, 1, … tokens undone.
// They lie where ggml's snapshots would.
void replay_journal(const Kernels &kernels, const Tensor &op) {
    const Tensor &journal = *op.src[JOURNAL_SOURCE];
    const int64_t *shape = op.src[2]->ne, size = shape[0], heads = shape[1] * shape[3];
    float *state = (float *)op.data + heads * shape[2] * size;
    for (int kept = op.op_params[JOURNAL_TOKENS_PARAM]; kept >= 0; kept--)
        for (int64_t head = 0; head < heads; head++, state += size * size)
            kernels.replay_head((float *)(journal.data + head * journal.nb[1]), size, kept, state);
}

}  // namespace

int main(int, char **arguments) {
    const Kernels *kernels = best_kernels(arguments[1]);
    if (!kernels || strcmp(kernels->name, arguments[1]) != 0) return 77;
    read_codebooks();
    for (int64_t threads; (threads = number()) > 0; buffers.clear()) {
        const bool packed = number(), in_encoder = number();
        Tensor op{}, sources[8]{};
        op.op = Op(number());
        if (!fread(op.op_params, sizeof op.op_params, 1, stdin)) return 1;
        const size_t size = read_tensor(op);
        for (int i = 0; i < 8; i++)
            if (read_tensor(sources[i])) op.src[i] = &sources[i];
        std::vector<std::pair<Tensor *, const char *>> matrices;  // with their plain bytes
        for (Tensor *weights : {op.src[0], op.src[GATE_SOURCE]}) {
            if (!packed || !weights) continue;
            const char *plain = matrices.emplace_back(weights, weights->data).second;
            weights->data = allocate(packed_size(*kernels, *weights));
            pack_tensor(*kernels, *weights, plain, threads);
        }
        const Kernel *kernel =
            in_encoder ? encoder_kernel_for(op, *kernels) : &kernel_for(*kernels, op.op);
        if (!kernel) return fputs("the encoder's kernels declined an operation", stderr), 1;
        compute(*kernel, op, threads);
        if (op.extra) return fputs("the chunk counter was left dirty", stderr), 1;
        if (op.src[JOURNAL_SOURCE]) replay_journal(*kernels, op);
        for (auto [weights, plain] : matrices) {
            unpack_tensor(*kernels, *weights);
            if (memcmp(weights->data, plain, weights->ne[3] * weights->nb[3]) != 0)
                return fputs("unpacking changed the weights", stderr), 1;
        }
        fwrite(op.data, 1, size, stdout);
    }
}
