#include "rows.h"

#include <string.h>

#include "arithmetic.h"

void cr_group(const int32_t *codes, int64_t size, int64_t *counts, int64_t *next, int64_t kinds,
              int32_t *positions) {
    for (int64_t i = 0; i < size; i++) counts[codes[i]]++;
    for (int64_t kind = 0, start = 0; kind < kinds; start += counts[kind++]) next[kind] = start;
    for (int64_t i = 0; i < size; i++) positions[next[codes[i]]++] = (int32_t)i;
}

/* Where the limits fall from class to class, no other cut makes fewer batches than this one. */
int64_t cr_cut(const int64_t *counts, const int64_t *limits, int64_t kinds, int64_t *ends) {
    int64_t batches = 0, end = 0, size = 0, limit = 0;
    for (int64_t kind = 0; kind < kinds; kind++) {
        for (int64_t left = counts[kind], taken; left; left -= taken) {
            limit = MIN(limit, limits[kind]);
            if (size >= limit) batches++, size = 0, limit = limits[kind];
            taken = MIN(left, limit - size);
            size += taken, end += taken;
            if (ends) ends[batches - 1] = end;
        }
    }
    return batches;
}

void cr_gather(const int64_t *values, const int32_t *members, const int64_t *offsets,
               const int64_t *rows, int64_t count, int64_t *out) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t start = offsets[rows[i]], size = offsets[rows[i] + 1] - start;
        if (members)
            for (int64_t j = 0; j < size; j++) out[j] = values[members[start + j]];
        else
            memcpy(out, values + start, size * sizeof *out);
        out += size;
    }
}

void cr_sum_rows(const double *values, const int64_t *offsets, int64_t count, double *out) {
    for (int64_t row = 0; row < count; row++) {
        double sum = 0;
        for (int64_t i = offsets[row]; i < offsets[row + 1]; i++) sum += values[i];
        out[row] = sum;
    }
}
