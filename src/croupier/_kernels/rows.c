#include "rows.h"

#include <string.h>

#include "arithmetic.h"

void cr_look_up(const uint8_t *codes, int bytes, const int64_t *items, int64_t size, int32_t *out) {
    for (int64_t i = 0; i < size; i++) {
        if (i + AHEAD < size) PREFETCH(codes + items[i + AHEAD] * bytes);
        if (bytes == 4) out[i] = ((const int32_t *)codes)[items[i]];
        else out[i] = bytes == 2 ? ((const uint16_t *)codes)[items[i]] : codes[items[i]];
    }
}

void cr_group(const int32_t *codes, int64_t size, int64_t *counts, int64_t *next, int64_t kinds,
              int32_t *positions) {
    for (int64_t i = 0; i < size; i++) counts[codes[i]]++;
    for (int64_t kind = 0, start = 0; kind < kinds; start += counts[kind++]) next[kind] = start;
    for (int64_t i = 0; i < size; i++) positions[next[codes[i]]++] = (int32_t)i;
}

/* Where the limits fall from class to class, no other cut makes fewer batches than this one. */
int64_t cr_cut(const int64_t *counts, const int64_t *limits, const int64_t *windows, int64_t kinds,
               int64_t *ends) {
    int64_t batches = 0, end = 0, size = 0, limit = 0;
    for (int64_t kind = 0; kind < kinds; kind++) {
        if (windows && kind && windows[kind] != windows[kind - 1]) limit = 0;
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
    int64_t done = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t start = offsets[rows[i]], size = offsets[rows[i] + 1] - start;
        if (members) {
            if (i + 2 * AHEAD < count) PREFETCH(&offsets[rows[i + 2 * AHEAD]]);
            if (i + AHEAD < count) PREFETCH(&members[offsets[rows[i + AHEAD]]]);
            for (int64_t j = 0; j < size; j++) out[done + j] = members[start + j];
        } else {
            memcpy(out + done, values + start, size * sizeof *out);
        }
        done += size;
    }
    for (int64_t i = 0; members && i < done; i++) {
        if (i + AHEAD < done) PREFETCH(&values[out[i + AHEAD]]);
        out[i] = values[out[i]];
    }
}

void cr_find_homes(const int64_t *samples, const int64_t *offsets, int64_t count, int32_t *homes) {
    for (int64_t row = count - 1; row >= 0; row--) {
        for (int64_t i = offsets[row + 1] - 1; i >= offsets[row]; i--) {
            if (i >= AHEAD) PREFETCH(&homes[samples[i - AHEAD]]);
            homes[samples[i]] = (int32_t)row + 1;
        }
    }
}

void cr_count_mates(const int64_t *samples, const int64_t *offsets, int64_t count, int32_t *homes,
                    cr_tally *tallies, int64_t *sizes, int64_t *pairs) {
    for (int64_t row = 0; row < count; row++) {
        int64_t size = 0, together = 0;
        for (int64_t i = offsets[row]; i < offsets[row + 1]; i++) {
            if (i + AHEAD < offsets[count]) PREFETCH(&homes[samples[i + AHEAD]]);
            const int32_t home = homes[samples[i]];
            homes[samples[i]] = -1; /* counted */
            size += home >= 0;
            if (home <= 0) continue;
            const int32_t before = tallies[home].row == row ? tallies[home].count : 0;
            tallies[home] = (cr_tally){(int32_t)row, before + 1};
            together += before;
        }
        sizes[row] = size, pairs[row] = together;
    }
}

void cr_sum_rows(const double *values, const int64_t *offsets, int64_t count, double *out) {
    for (int64_t row = 0; row < count; row++) {
        double sum = 0;
        for (int64_t i = offsets[row]; i < offsets[row + 1]; i++) sum += values[i];
        out[row] = sum;
    }
}
