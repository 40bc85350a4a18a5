/* Kernels that share a step's samples out. They trust _shares.pyx to check their input. */
#ifndef CROUPIER_SHARES_H
#define CROUPIER_SHARES_H

#include <stdint.h>

/* Samples to be put into parts of `least` to `most` each. No cost times `size` is above 2^62.
 * Unless `lengths` is NULL, those of a part sum to at most `budget`. */
typedef struct {
    const int64_t *costs, *lengths;
    int64_t size, parts, least, most, budget;
} cr_task;

/* Evens out the parts' summed costs, and writes each sample's part into `homes`; the parts of more
 * than `least` come first. With lengths, it starts from the homes that it is given. Returns 0 when
 * out of memory. */
int cr_even(cr_task task, int32_t *homes);

/* Cuts the samples into runs, none longer than a member's limit, so that the greatest product of a
 * run's size and its largest cost is least. Writes where each ends. Returns 0 if the limits need
 * more runs. */
int cr_cut_evenly(cr_task task, const int64_t *limits, int64_t *ends);

#endif
