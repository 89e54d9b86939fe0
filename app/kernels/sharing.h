// How the threads of one operation share its items and its work buffer.
#pragma once

#include <algorithm>

#include "kernels.h"

namespace draftscope {
namespace {

// Calls work(begin, end) until the threads have done all `items`, so none waits for a slow core.
//
// Chunks shrink from `largest` as the end nears. A thread's first is fixed, and it draws a ticket
// for each further one. The counter is the node's own `extra`. Every thread's last draw fails, so
// the last of all draws is known, and zeroes it: no barrier is needed to start.
template <class Work>
void share(Tensor &op, const Thread &thread, int64_t items, int64_t largest, Work work) {
    auto after = [&](int64_t begin) {
        return begin + std::clamp<int64_t>((items - begin) / (2 * thread.count), 1, largest);
    };
    if (thread.count == 1 || items <= thread.count) {
        if (thread.index < items) work(thread.index, thread.count == 1 ? items : thread.index + 1);
        return;
    }
    int64_t chunk = 0, begin = 0;
    for (int64_t ticket = thread.index;;
         ticket = thread.count + __atomic_fetch_add(&op.extra, 1, __ATOMIC_RELAXED)) {
        for (; chunk < ticket && begin < items; chunk++) begin = after(begin);
        if (begin == items) {
            if (ticket == chunk + thread.count - 1)
                __atomic_store_n(&op.extra, 0, __ATOMIC_RELAXED);
            return;
        }
        work(begin, after(begin));
    }
}

// Gives each thread one long run of items, so that it reads weights in order and can prefetch them.
// A thread that has finished takes the later half of what another has left.
class Runs {
  public:
    struct alignas(64) Run {
        uint64_t bounds;  // next item | end << 32
    };

    // A barrier must come between this and the first `take`.
    Runs(Run *runs, const Thread &thread, int64_t items) : runs_(runs), thread_(thread) {
        item = items * thread.index / thread.count;
        end = items * (thread.index + 1) / thread.count;
        runs_[thread.index].bounds = item | end << 32;
    }

    int64_t item, end;  // the item that was taken last, and the end of its run

    bool take() {
        uint64_t *own = &runs_[thread_.index].bounds;
        split(__atomic_fetch_add(own, 1, __ATOMIC_RELAXED));
        if (item < end) return true;
        for (int step = 1; step < thread_.count; step++) {
            uint64_t *theirs = &runs_[(thread_.index + step) % thread_.count].bounds;
            uint64_t seen = __atomic_load_n(theirs, __ATOMIC_RELAXED);
            for (split(seen); item < end; split(seen)) {
                const int64_t middle = (item + end) / 2;
                if (__atomic_compare_exchange_n(theirs, &seen, item | middle << 32, false,
                                                __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
                    item = middle;
                    __atomic_store_n(own, (item + 1) | end << 32, __ATOMIC_RELAXED);
                    return true;
                }
            }
        }
        return false;
    }

  private:
    void split(uint64_t bounds) { item = uint32_t(bounds), end = bounds >> 32; }

    Run *runs_;
    const Thread &thread_;
};

// Cuts the work buffer into arrays on cache lines. With a null buffer it only adds up their sizes,
// so that one piece of code both plans and uses the buffer.
class Arena {
  public:
    explicit Arena(char *buffer) : start_(round_up<uintptr_t>((uintptr_t)buffer, LINE)) {}

    template <class T> T *take(size_t count) {
        used_ += bytes<T>(count);
        return (T *)(start_ + used_ - bytes<T>(count));
    }

    // One array for each thread; returns this thread's.
    template <class T> T *take_own(size_t count, const Thread &thread) {
        return (T *)((uintptr_t)take<char>(bytes<T>(count) * thread.count) +
                     bytes<T>(count) * thread.index);
    }

    size_t size() const { return used_ + LINE; }

  private:
    static constexpr size_t LINE = 64;
    template <class T> static size_t bytes(size_t count) {
        return round_up(count * sizeof(T), LINE);
    }

    uintptr_t start_;
    size_t used_ = 0;
};

// The Kernel for a Job: a class that lays out its Arena when constructed, and has run().
template <class Job> constexpr Kernel kernel_for() {
    return {[](const Tensor &op, int threads) {
                return Job(op, Thread{0, threads, nullptr, nullptr, nullptr}).arena.size();
            },
            [](Tensor &op, const Thread &thread) { Job(op, thread).run(op); }};
}

}  // namespace
}  // namespace draftscope
