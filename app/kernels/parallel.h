// Threads for work outside a graph: packing weights, and replaying a journal.
#pragma once

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>
#include <vector>

namespace draftscope {

// GOMP_parallel, where ggml uses OpenMP. Its threads spin for a while after a graph, so they start
// at once, and threads of our own would have to share their cores.
inline void (*run_on_openmp)(void (*work)(void *), void *argument, unsigned threads,
                             unsigned flags);

// Calls work(item) for each of `items`, on up to `threads` threads that take `chunk` at a time.
template <class Work> void in_parallel(int64_t items, int64_t chunk, int threads, Work work) {
    std::atomic<int64_t> next{0};
    auto take_chunks = [&] {
        for (int64_t first; (first = next.fetch_add(chunk)) < items;)
            for (int64_t item = first; item < std::min(items, first + chunk); item++) work(item);
    };
    const int64_t useful = std::min<int64_t>(threads, items / chunk);
    if (run_on_openmp && useful > 1)  // with all its threads, since a smaller team ends the others
        return run_on_openmp([](void *take) { (*(decltype(take_chunks) *)take)(); }, &take_chunks,
                             threads, 0);
    std::vector<std::thread> helpers;
    try {
        for (int i = 1; i < useful; i++) helpers.emplace_back(take_chunks);
    } catch (const std::system_error &) {  // fewer threads do the same work
    }
    take_chunks();
    for (std::thread &helper : helpers) helper.join();
}

}  // namespace draftscope
