// Adds to a std::vector that another library owns, with no use of our own allocator.
//
// On Windows that library may have another C runtime, and so another heap. Growing the vector in the
// usual way would free its memory into ours, and leave it ours to free at exit.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

namespace draftscope {

// `room` must come from the owner's operator new. The old storage, a few words, is never freed.
// Nothing changes if the room is too small.
template <class T> void prepend(std::vector<T *> &vector, T *item, void *room, size_t room_bytes) {
    const size_t count = vector.size() + 1;
    if (count * sizeof(T *) > room_bytes) return;
    T **const begin = (T **)room;
    begin[0] = item;
    std::copy(vector.begin(), vector.end(), begin + 1);
    // libstdc++ and libc++ both hold the beginning, the end, and the end of the storage.
    T **const pointers[] = {begin, begin + count, begin + count};
    static_assert(sizeof pointers == sizeof vector);
    memcpy((void *)&vector, pointers, sizeof pointers);
}

}  // namespace draftscope
