/* Kernels that turn positions into random draws. They trust _draws.pyx to check their input. */
#ifndef CROUPIER_DRAWS_H
#define CROUPIER_DRAWS_H

#include <stdint.h>

/* Replaces each value, below `size`, by its image under the permutation that `key` picks. */
void cr_permute(uint64_t key, int64_t size, int64_t *values, int64_t count);

/* The inverse of `cr_permute`, for one value. */
int64_t cr_position_of(uint64_t key, int64_t size, int64_t value);

/* Replaces each draw number by the card drawn from its deck, which is reshuffled at each pass. */
void cr_draw_cards(uint64_t key, const int64_t *decks, const int64_t *sizes, int64_t *draws,
                   int64_t count);

/* Writes `count` hands from hand `first` on. `cards` and `held` have room for `size` entries. */
void cr_deal_hands(uint64_t key, int64_t size, int64_t hand, int64_t first, int64_t count,
                   int64_t *cards, int64_t *held, int64_t *out);

void cr_exponentials(uint64_t key, double *out, int64_t count);

typedef struct {
    int64_t keep, alias;
} cr_bucket;

/* `depth` is the weights' mean, rounded down, and at least 1. */
void cr_alias_build(const int64_t *weights, int64_t size, int64_t depth, cr_bucket *buckets);
void cr_alias_draw(uint64_t key, const cr_bucket *buckets, int64_t size, int64_t depth,
                   int64_t *positions, int64_t count);

/* A child is the number of a fork, or ~source for a leaf. */
typedef struct {
    int64_t light, heavy;
    uint64_t light_weight, weight;
} cr_fork;

/* Returns the root. `forks` has room for `size` entries; some weight is above 0. */
int64_t cr_mix_build(const int64_t *weights, int64_t size, cr_fork *forks);

/* Groups the draws by source. Each becomes its source's own draw number, and keeps its slot
 * beside it. `spare` has room for 2 * count entries. */
void cr_mix_route(uint64_t key, const cr_fork *forks, int64_t node, int64_t *draws,
                  int64_t *slots, int64_t *sources, int64_t count, int64_t *spare);

/* Writes how many of the first `draws` draws each source gets. */
void cr_mix_count(uint64_t key, const cr_fork *forks, int64_t node, int64_t draws,
                  int64_t *counts);

/* A mix whose sources drop out, each after `sizes` draws. */
typedef struct cr_drain cr_drain;

/* Some weight is above 0, and its source's size too. Returns NULL when out of memory. */
cr_drain *cr_drain_build(uint64_t key, const int64_t *weights, const int64_t *sizes, int64_t count);
void cr_drain_free(cr_drain *drain);

/* As `cr_mix_route` and `cr_mix_count`, up to the total size of the sources with a weight. */
void cr_drain_route(const cr_drain *drain, int64_t *draws, int64_t *slots, int64_t *sources,
                    int64_t count, int64_t *spare);
void cr_drain_count(const cr_drain *drain, int64_t draws, int64_t *counts);

#endif
