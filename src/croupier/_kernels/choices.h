/* Kernels that choose batch-mates and padded lengths. They trust _choices.pyx to check their
 * input. */
#ifndef CROUPIER_CHOICES_H
#define CROUPIER_CHOICES_H

#include <stdint.h>

/* `width` keys for each of `size` samples, fewer than 2^31 in all, and each below `kinds`. */
typedef struct {
    const int32_t *keys;
    int64_t size, width, kinds;
} cr_keyed;

/* How many samples have a key. The other fields are the kernels' own. */
typedef struct {
    int32_t count, last, chosen;
    uint32_t start;
} cr_key;

/* `tallies` starts as zeros, one for each kind. */
void cr_count_keys(cr_keyed samples, cr_key *tallies);

/* Writes each sample's batch, so that none holds a key twice or more than `most` samples. If it
 * `drops`, all are full, and a sample left out gets -1. `tallies` comes from `cr_count_keys`.
 * `spare` has room for 3 * batches + 2 + size * (3 + 6 * width) entries. Returns 0 if it found no
 * way with that `effort`. */
int cr_keep_apart(cr_keyed samples, cr_key *tallies, int64_t batches, int64_t most, int drops,
                  int64_t effort, int32_t *homes, int32_t *spare);

/* The cheapest way to pad each number of the shortest lengths, where an edge costs `price`, and
 * `below[i]` samples have one of the `i` shortest. For each it writes the cost, the number of
 * edges, and how many lengths the edges before the last serve. Of equals it takes the highest
 * edges if `is_high`, or else the lowest. `spare` has room for 2 * (size + 1) entries. */
void cr_price_edges(const int64_t *lengths, const int64_t *below, int64_t size, int64_t price,
                    int is_high, int64_t *costs, int64_t *edges, int64_t *before, int64_t *spare);

#endif
