// Threads of our own, for work outside a graph: packing weights, and replaying a journal.
#pragma once

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>
#include <vector>

namespace draftscope {

// Calls work(item) for each of `items`, on up to `threads` threads that take `chunk` at a time.
template <class Work> void in_parallel(int64_t items, int64_t chunk, int threads, Work work) {
    std::atomic<int64_t> next{0};
    const auto take_chunks = [&] {
        for (int64_t first; (first = next.fetch_add(chunk)) < items;)
            for (int64_t item = first; item < std::min(items, first + chunk); item++) work(item);
    };
    std::vector<std::thread> helpers;
    try {
        for (int64_t i = 1; i < std::min<int64_t>(threads, items / chunk); i++)
            helpers.emplace_back(take_chunks);
    } catch (const std::system_error &) {  // fewer threads do the same work
    }
    take_chunks();
    for (std::thread &helper : helpers) helper.join();
}

}  // namespace draftscope
