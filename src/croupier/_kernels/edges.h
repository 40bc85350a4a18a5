/* The padded lengths that waste the least, at a price for each.
 *
 * With the last edge at x, starting after the `p` shortest lengths costs costs[p] - below[p] * x,
 * plus what no `p` changes. These lines fall ever more steeply and x only grows, so a queue of
 * those that can still be lowest gives each answer in constant time.
 */
#include <stdint.h>

/* Writes what `price_edges` returns. Of equals it takes the highest edges if `is_high`, or else the
 * lowest. `spare` has room for 2 * (size + 1) entries. */
static void cr_price_edges(const int64_t *lengths, const int64_t *below, int64_t size,
                           int64_t price, int is_high, int64_t *costs, int64_t *edges,
                           int64_t *before, int64_t *spare) {
    int64_t *lines = spare, *wins_from = spare + size + 1, head = 0, tail = 0;
    costs[0] = edges[0] = before[0] = lines[0] = 0;
    for (int64_t i = 1; i <= size; i++) {
        const int64_t edge = lengths[i - 1];
        while (head < tail && wins_from[head + 1] <= edge) head++;
        const int64_t p = before[i] = lines[head];
        costs[i] = costs[p] + (below[i] - below[p]) * edge + price;
        edges[i] = edges[p] + 1;

        int64_t from;
        for (;; tail--) {
            const int64_t run = below[i] - below[lines[tail]];
            from = (costs[i] - costs[lines[tail]] + run - is_high) / run;
            if (tail == head || from > wins_from[tail]) break;
        }
        tail++, lines[tail] = i, wins_from[tail] = from;
    }
}
