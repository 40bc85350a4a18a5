/* Kernels that fill one pack after another, under several limits. They trust _packs.pyx to check
 * their input. */
#ifndef CROUPIER_PACKS_H
#define CROUPIER_PACKS_H

#include <stdint.h>

enum { CR_MOST_LIMITS = 9 };

/* Class `k` needs `needs[k * limits + j]` of capacity `j`. One that needs more goes alone. */
typedef struct {
    const int64_t *needs, *capacities;
    int64_t kinds, limits;
} cr_classes;

/* Each writes the packs' sizes, and returns their number, or -1 when out of memory. */

/* Closes a pack when the next sample does not fit. `sequence` is each sample's class. */
int64_t cr_pack_in_turn(cr_classes classes, const int32_t *sequence, int64_t size, int32_t *sizes);

/* The next two get each class's count, which is above 0. They write the class of each pack's
 * members to `slots`. There and in `sequence`, the classes are numbered from `base`. */

/* As few packs as it can find, and no more than first fit makes of the classes in turn. */
int64_t cr_pack_tightly(cr_classes classes, const int64_t *counts, int32_t base, int32_t *slots,
                        int32_t *sizes);

/* Aims for `wanted` packs, each a run of the sequence topped up with later samples. */
int64_t cr_pack_loosely(cr_classes classes, const int64_t *counts, int32_t base,
                        const int32_t *sequence, int64_t wanted, int32_t *slots, int32_t *sizes);

/* Copies the chosen rows, with `positions[next[slot]++]` for each slot. */
void cr_fill(const int32_t *slots, const int64_t *offsets, const int64_t *rows, int64_t count,
             const int32_t *positions, int64_t *next, int32_t *members);

#endif
