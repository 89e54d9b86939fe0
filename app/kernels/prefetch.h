// Asks for weights some way ahead of the tile loop, along the path that its thread will take.
#pragma once

#include "simd.h"

namespace draftscope {
namespace {

class Prefetcher {
  public:
    static constexpr size_t DISTANCE = 8192;  // measured on Zen 4 and on a Xeon

    // Begins DISTANCE into a panel, and goes on into the next, which may be another expert's.
    Prefetcher(const char *panel, size_t bytes, const char *next)
        : at_((uintptr_t)panel + DISTANCE),
          end_((uintptr_t)panel + bytes),
          jump_((uintptr_t)next - end_) {}

    // For weights that are packed on the way, whose rows are all read side by side. This fetches
    // the first half of the next panel's rows, while pack_panel fetches the rest.
    explicit Prefetcher(const char *next_rows) : is_half_rate_(true), at_((uintptr_t)next_rows) {}

    // What a thread's first panel has before `DISTANCE`.
    static INLINE void start(const char *panel) {
        for (size_t at = 0; at < DISTANCE; at += 64)
            __builtin_prefetch((const void *)((uintptr_t)panel + at), 0, INTO_L2);
    }

    // Fetches one half of a part's bytes. In one burst they would hold up the arithmetic.
    template <int BYTES, int HALF> INLINE void fetch(const char *reading) {
        constexpr int LINES = (BYTES + 63) / 64, FIRST = HALF * (LINES / 2),
                      END = HALF ? LINES : LINES / 2;
        if (is_half_rate_) {
            UNROLL_FOR(int line = 0; line < HALF * (LINES + 1) / 2; line++)
                __builtin_prefetch((const void *)(at_ + 64 * line), 0, INTO_L2);
            at_ += HALF * BYTES / 2;
            return;
        }
        uintptr_t from = at_ + (HALF && is_intel_ ? PAGE : 0);
        if (from >= end_) from += jump_;
        UNROLL_FOR(int line = FIRST; line < END; line++)
            __builtin_prefetch((const void *)(from + 64 * line), 0, INTO_L2);
        if (is_intel_) {
            UNROLL_FOR(int line = FIRST; line < END; line++)
                __builtin_prefetch((const void *)((uintptr_t)reading + L1_DISTANCE + 64 * line));
        }
        at_ += HALF * BYTES;
    }

  private:
    // On a Xeon, a pass of four tokens is a tenth quicker if the second halves are fetched a page
    // further ahead, and it gains again from a second prefetch, into L1. On Zen 4 prefetches into
    // L1 did harm, so other processors do neither.
    static constexpr size_t PAGE = 4096, L1_DISTANCE = 3072;
#if defined(__x86_64__)
    bool is_intel_ = __builtin_cpu_is("intel");
#else
    bool is_intel_ = false;
#endif
    bool is_half_rate_ = false;
    uintptr_t at_, end_ = 0, jump_ = 0;
};

}  // namespace
}  // namespace draftscope
