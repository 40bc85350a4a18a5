/* A keyed permutation of [0, size) with random access.
 *
 * It is a Feistel network with modular addition, walked until it lands in range (Black and
 * Rogaway, "Ciphers with Arbitrary Finite Domains", 2002). Unlike theirs, one half is a power of
 * two, so no step divides, and the round function is a fast mixer that keeps no secret. Halves of
 * a few bits mix poorly, so small sizes get a Fisher-Yates table.
 */
#pragma once
#include "arithmetic.h"

enum { ROUNDS = 8, BLOCK = 256, TABLE_SIZE = 256 };

typedef struct {
    uint32_t keys[ROUNDS];
    uint32_t rows; /* the domain is rows * 2^bits: less than one row more than size */
    int bits;
} network;

/* The constants are Wellons's "lowbias32". */
static inline uint32_t mix32(uint32_t x) {
    x = (x ^ x >> 16) * 0x7feb352du;
    x = (x ^ x >> 15) * 0x846ca68bu;
    return x ^ x >> 16;
}

/* Goes round by round, not value by value, so that each loop vectorises. */
VECTORISED static int64_t encipher(const network *net, int64_t *values, int count) {
    uint32_t row[BLOCK], column[BLOCK];
    const int bits = net->bits;
    const uint32_t rows = net->rows, mask = ((uint32_t)1 << bits) - 1;
    for (int i = 0; i < count; i++) {
        row[i] = (uint32_t)(values[i] >> bits);
        column[i] = (uint32_t)values[i] & mask;
    }
    for (int round = 0; round < ROUNDS; round += 2) {
        const uint32_t row_key = net->keys[round], column_key = net->keys[round + 1];
        for (int i = 0; i < count; i++) {
            uint32_t sum = row[i] + (uint32_t)((uint64_t)mix32(column[i] ^ row_key) * rows >> 32);
            row[i] = MIN(sum, sum - rows);
        }
        for (int i = 0; i < count; i++) column[i] = (column[i] + mix32(row[i] ^ column_key)) & mask;
    }
    int64_t largest = 0;
    for (int i = 0; i < count; i++) {
        values[i] = (int64_t)row[i] << bits | column[i];
        largest = values[i] > largest ? values[i] : largest;
    }
    return largest;
}

static network network_of(uint64_t key, int64_t size) {
    network net;
    net.bits = bit_length(size - 1) / 2;
    net.rows = (uint32_t)((size - 1) >> net.bits) + 1;
    for (int round = 0; round < ROUNDS; round++) net.keys[round] = hash64(key, round) >> 32;
    return net;
}

static void permute_by_network(uint64_t key, int64_t size, int64_t *values, int64_t count) {
    const network net = network_of(key, size);
    for (int64_t first = 0; first < count; first += BLOCK) {
        const int block = (int)MIN(count - first, BLOCK);
        if (encipher(&net, values + first, block) < size) continue;
        for (int64_t i = first; i < first + block; i++)
            while (values[i] >= size) encipher(&net, values + i, 1);
    }
}

static void permute_by_table(uint64_t key, int64_t size, int64_t *values, int64_t count) {
    uint8_t table[TABLE_SIZE] = {0};
    for (int i = 1; i < size; i++) {
        uint64_t other = scale(hash64(key, i), i + 1);
        table[i] = table[other];
        table[other] = (uint8_t)i;
    }
    for (int64_t i = 0; i < count; i++) values[i] = table[values[i]];
}

/* Replaces each value, below `size`, by its image under the permutation that `key` picks. */
static void cr_permute(uint64_t key, int64_t size, int64_t *values, int64_t count) {
    (size <= TABLE_SIZE ? permute_by_table : permute_by_network)(key, size, values, count);
}

static int64_t cr_position_of(uint64_t key, int64_t size, int64_t value) {
    if (size <= TABLE_SIZE) { /* the position is the last on the value's cycle */
        int64_t position, next = value;
        do position = next, permute_by_table(key, size, &next, 1);
        while (next != value);
        return position;
    }
    const network net = network_of(key, size);
    const uint32_t mask = ((uint32_t)1 << net.bits) - 1;
    do {
        uint32_t row = (uint32_t)(value >> net.bits), column = (uint32_t)value & mask;
        for (int round = ROUNDS - 2; round >= 0; round -= 2) {
            column = (column - mix32(row ^ net.keys[round + 1])) & mask;
            row -= (uint32_t)((uint64_t)mix32(column ^ net.keys[round]) * net.rows >> 32);
            row = MIN(row, row + net.rows);
        }
        value = (int64_t)row << net.bits | column;
    } while (value >= size);
    return value;
}

/* Replaces each draw number by the card drawn from its deck, which is reshuffled at each pass. */
static void cr_draw_cards(uint64_t key, const int64_t *decks, const int64_t *sizes, int64_t *draws,
                          int64_t count) {
    for (int64_t first = 0, end = 0; first < count; first = end) {
        const int64_t deck = decks[first], size = sizes[first];
        const int64_t pass = draws[first] / size, start = pass * size;
        while (end < count && decks[end] == deck && sizes[end] == size &&
               (uint64_t)(draws[end] - start) < (uint64_t)size)
            draws[end++] -= start;
        cr_permute(hash64(hash64(key, deck), pass), size, draws + first, end - first);
    }
}
