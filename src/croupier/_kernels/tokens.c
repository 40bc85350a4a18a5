/* A run of neighbours starts at the same token however it is shuffled inside, so each is shuffled
 * by itself. Fisher-Yates deals it from the front, and stops at the last document that is wanted.
 */
#include "arithmetic.h"
#include "tokens.h"

VECTORISED int cr_ascends(const int64_t *values, int64_t count, int64_t most) {
    int64_t falls = 0;
    for (int64_t i = 1; i < count; i++) falls |= values[i] < values[i - 1];
    return !count || (!falls && values[0] >= 0 && values[count - 1] <= most);
}

VECTORISED int cr_follow(const int64_t *rows, int64_t count, const int64_t *pointers, int shift,
                         int64_t *out) {
    const int64_t first = rows[0];
    uint64_t bits = 0;
    int64_t strays = 0; /* nearly always none, which spares a look-up for each */
    for (int64_t i = 0; i < count; i++) strays |= (rows[i] - first) ^ i;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t pointer = (uint64_t)pointers[strays ? rows[i] - first : i];
        bits |= pointer;
        out[i] = (int64_t)(pointer >> shift);
    }
    return bits >> shift << shift == bits;
}

VECTORISED int64_t cr_cut_runs(uint64_t key, const int64_t *offsets, int64_t documents,
                               int64_t slot, int64_t window, int64_t token, int64_t wanted,
                               int64_t *deck, cr_piece *pieces) {
    int64_t count = 0, run = slot / window, size = window - slot % window;
    for (int64_t first = 0; first < documents && wanted; first += size, size = window, run++) {
        size = MIN(size, documents - first);
        if (offsets[first + size] <= token) continue;
        const uint64_t run_key = hash64(key, run);
        int64_t skip = token > offsets[first] ? token - offsets[first] : 0;
        for (int64_t i = 0; i < size; i++) deck[i] = first + i;
        for (int64_t i = 0; i < size && wanted; i++) {
            const int64_t other = i + (int64_t)scale(hash64(run_key, i), size - i);
            const int64_t document = deck[other];
            const int64_t length = offsets[document + 1] - offsets[document];
            deck[other] = deck[i];
            if (length <= skip) {
                skip -= length;
                continue;
            }
            const int64_t taken = MIN(length - skip, wanted);
            pieces[count++] = (cr_piece){document, skip, taken, offsets[document] + skip};
            wanted -= taken;
            skip = 0;
        }
    }
    return count;
}

VECTORISED void cr_count_up(int64_t *out, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = i;
}

void cr_restart(const int64_t *tokens, int64_t count, int64_t eos, int64_t *positions) {
    for (int64_t i = 1, since = 0; i < count; i++) {
        since = tokens[i - 1] == eos || !positions[i] ? 0 : since + 1;
        positions[i] = since;
    }
}

VECTORISED void cr_label(const int64_t *tokens, const char *flags, int64_t count, int64_t *out) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t token = tokens[i];
        out[i] = flags[i] ? token : -100;
    }
}
