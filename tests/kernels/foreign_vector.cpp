// Exits with 0 if `prepend` leaves our allocator alone, and the vector's owner can free it after.
#include "foreign_vector.h"

#include <cstdlib>

static int calls;
static void *freed;
void *operator new(size_t size) { return calls++, malloc(size); }
void operator delete(void *block) noexcept { calls++, freed = block; }
void operator delete(void *block, size_t) noexcept { calls++, freed = block; }

int main() {
    int items[3];
    void *room = malloc(3 * sizeof(int *));
    {
        std::vector<int *> vector = {items + 1, items + 2};
        calls = 0;
        draftscope::prepend(vector, items, room, 2 * sizeof(int *));
        if (vector.size() != 2) return 1;
        draftscope::prepend(vector, items, room, 3 * sizeof(int *));
        if (calls || vector.size() != 3 || vector[0] != items || vector[2] != items + 2) return 2;
    }
    return freed == room ? 0 : 3;
}
