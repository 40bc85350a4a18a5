/* Weighted draws, decided by integers alone. */
#include "arithmetic.h"

typedef struct {
    int64_t keep, alias;
} cr_bucket;

/* Walker's alias table, filled in one sweep (Huebschle-Schneider and Sanders, "Parallel Weighted
 * Random Sampling", 2019). `depth` is the mean weight, rounded down so that donors last. */
static void cr_alias_build(const int64_t *weights, int64_t size, int64_t depth, cr_bucket *buckets) {
    for (int64_t i = 0; i < size; i++) buckets[i] = (cr_bucket){weights[i], i};
    int64_t donor = 0;
    while (weights[donor] < depth) donor++;
    for (int64_t i = 0; i < size; i++) {
        if (weights[i] >= depth) continue;
        for (int64_t short_one = i;;) {
            buckets[short_one].alias = donor;
            buckets[donor].keep -= depth - buckets[short_one].keep;
            if (buckets[donor].keep >= depth) break;
            short_one = donor;
            do donor++;
            while (weights[donor] < depth);
        }
    }
}

static void cr_alias_draw(uint64_t key, const cr_bucket *buckets, int64_t size, int64_t depth,
                          int64_t *positions, int64_t count) {
    const uint64_t bucket_key = hash64(key, 0), height_key = hash64(key, 1);
    for (int64_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            PREFETCH(&buckets[scale(hash64(bucket_key, positions[i + AHEAD]), size)]);
        const int64_t own = scale(hash64(bucket_key, positions[i]), size);
        const int64_t height = scale(hash64(height_key, positions[i]), depth);
        const cr_bucket bucket = buckets[own];
        positions[i] = bucket.alias + (height < bucket.keep) * (own - bucket.alias);
    }
}

/* Von Neumann's method (1951) needs no logarithm, whose last bit differs between platforms:
 * a uniform is the fraction if the falling run that it starts has an odd length. */
static double cr_exponential(uint64_t key) {
    for (uint64_t whole = 0, counter = 0;; whole++) {
        const uint64_t fraction = hash64(key, counter++);
        int odd = 1;
        for (uint64_t last = fraction, next; (next = hash64(key, counter++)) < last; last = next)
            odd = !odd;
        if (odd) return (double)whole + (double)(fraction >> 11 | 1) * 0x1p-53;
    }
}
