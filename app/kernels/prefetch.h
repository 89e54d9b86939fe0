// Asks for weights some way ahead of the tile loop, along the path that its thread will take.
#pragma once

#include "simd.h"

namespace draftscope {
namespace {

class Prefetcher {
  public:
    static constexpr size_t DISTANCE = 8192;  // measured on Zen 4 and on a Xeon

    // Begins `distance` into a panel, and goes on into the next, which may be another expert's.
    Prefetcher(const char *panel, size_t bytes, const char *next, size_t distance)
        : at_((uintptr_t)panel + distance),
          end_((uintptr_t)panel + bytes),
          jump_((uintptr_t)next - end_) {}

    // What a thread's first panel has before `DISTANCE`.
    static INLINE void start(const char *panel) {
        for (size_t at = 0; at < DISTANCE; at += 64)
            __builtin_prefetch((const void *)((uintptr_t)panel + at), 0, INTO_L2);
    }

    // Fetches one half of a part's bytes. In one burst they would hold up the arithmetic.
    template <int BYTES, int HALF> INLINE void fetch(const char *reading) {
        constexpr int LINES = (BYTES + 63) / 64;
        const uintptr_t from = at_ + (at_ >= end_ ? jump_ : 0);
        UNROLL_FOR(int line = HALF * (LINES / 2); line < (HALF ? LINES : LINES / 2); line++)
            __builtin_prefetch((const void *)(from + 64 * line), 0, INTO_L2);
        if (fills_l1_) {
            UNROLL_FOR(int line = HALF * (LINES / 2); line < (HALF ? LINES : LINES / 2); line++)
                __builtin_prefetch((const void *)((uintptr_t)reading + L1_DISTANCE + 64 * line));
        }
        at_ += HALF * BYTES;
    }

  private:
    static constexpr size_t L1_DISTANCE = 1536;

    uintptr_t at_, end_, jump_;
    // A second prefetch, from L2 into L1, gains on a Xeon and did harm on Zen 4.
#if defined(__x86_64__)
    bool fills_l1_ = __builtin_cpu_is("intel");
#else
    bool fills_l1_ = false;
#endif
};

}  // namespace
}  // namespace draftscope
