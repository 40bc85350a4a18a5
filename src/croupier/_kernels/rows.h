/* Kernels that sort an epoch's positions into rows. They trust _rows.pyx to check their input. */
#ifndef CROUPIER_ROWS_H
#define CROUPIER_ROWS_H

#include <stdint.h>

/* Copies each item's code. A code takes 1, 2 or 4 `bytes`. */
void cr_look_up(const uint8_t *codes, int bytes, const int64_t *items, int64_t size, int32_t *out);

/* A stable counting sort. `counts` starts as zeros, and `next` is as long. */
void cr_group(const int32_t *codes, int64_t size, int64_t *counts, int64_t *next, int64_t kinds,
              int32_t *positions);

/* Cuts classes laid end to end into batches no larger than any member's limit, and each within one
 * of `windows`. Returns their number, and writes where each ends. Either array may be NULL. */
int64_t cr_cut(const int64_t *counts, const int64_t *limits, const int64_t *windows, int64_t kinds,
               int64_t *ends);

/* Copies the chosen rows of values[members], or of values where `members` is NULL. */
void cr_gather(const int64_t *values, const int32_t *members, const int64_t *offsets,
               const int64_t *rows, int64_t count, int64_t *out);

/* Sets each sample's home to the first row that holds it, counted from 1. */
void cr_find_homes(const int64_t *samples, const int64_t *offsets, int64_t count, int32_t *homes);

/* How many members of `row` have some home. */
typedef struct {
    int32_t row, count;
} cr_tally;

/* Counts each row's samples that no earlier place holds, and their pairs with the same home, where
 * 0 is none. `tallies` starts as zeros, one for each home. It uses `homes` up. */
void cr_count_mates(const int64_t *samples, const int64_t *offsets, int64_t count, int32_t *homes,
                    cr_tally *tallies, int64_t *sizes, int64_t *pairs);

/* Sums each row's values, strictly from left to right. */
void cr_sum_rows(const double *values, const int64_t *offsets, int64_t count, double *out);

/* Packs `positions`, which come in classes of falling length. Writes the packs' members and
 * sizes, and returns their number, or -1 when out of memory. */
int64_t cr_pack(const int32_t *positions, const int64_t *lengths, const int64_t *counts,
                int64_t kinds, int64_t capacity, int64_t max_size, int32_t *members,
                int32_t *sizes);

#endif
