/* Sums are evened by giving the costliest sample to the lightest part with room (Graham, 1969), and
 * then by trades between heavy parts and light ones. Padded costs are evened by bisection. */
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"

/* Trading ends after looking at EFFORT * n * log2(n) pairs of samples. A trade must gain more than
 * 1 / FINENESS of a part's cost, or scaled floats would be polished to their last bit. */
enum { EFFORT = 16, FINENESS = 1 << 16 };

/* Samples to be put into parts of `least` to `most` each. No cost times `size` is above 2^62.
 * Unless `lengths` is NULL, those of a part sum to at most `budget`. */
typedef struct {
    const int64_t *costs, *lengths;
    int64_t size, parts, least, most, budget;
} cr_task;

typedef struct {
    int64_t cost, id;
} entry;

/* Samples are numbered by falling cost, and each part is a list of them in that order. All lists
 * end in one blank that costs nothing, so to give a sample away is to trade it for the blank. */
typedef struct {
    int64_t cost, length;
    int32_t place, next;
} sample;

typedef struct {
    int64_t cost, length;
    int32_t size, first;
} part;

typedef struct {
    cr_task task;
    sample *samples;
    part *parts;
    entry *ranking, *spare;
    int64_t effort;
} sharer;

/* A stable radix sort, by rising cost. */
static void sort(entry *entries, int64_t size, entry *spare) {
    uint64_t varying = 0;
    for (int64_t i = 0; i < size; i++) varying |= entries[i].cost ^ entries[0].cost;
    const int width = MIN(bit_length(size) + 1, 8), mask = (1 << width) - 1;
    for (int shift = 0; shift < 64 && varying >> shift; shift += width) {
        int32_t next[257];
        memset(next, 0, (mask + 2) * sizeof *next);
        for (int64_t i = 0; i < size; i++) next[(entries[i].cost >> shift & mask) + 1]++;
        for (int digit = 0; digit < mask; digit++) next[digit + 1] += next[digit];
        for (int64_t i = 0; i < size; i++)
            spare[next[entries[i].cost >> shift & mask]++] = entries[i];
        memcpy(entries, spare, size * sizeof *entries);
    }
}

/* Puts `top` in place of the lightest entry of a heap. */
static void sink(entry *heap, int64_t size, entry top) {
    int64_t at = 0;
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && heap[child + 1].cost < heap[child].cost;
        if (top.cost < heap[child].cost) break;
        heap[at] = heap[child];
    }
    heap[at] = top;
}

static void deal(sharer *s, int32_t *homes) {
    const cr_task t = s->task;
    entry *heap = s->ranking;
    int64_t open = t.parts, surplus = t.size - t.parts * t.least;
    int32_t *sizes = memset(s->spare, 0, t.parts * sizeof *sizes);
    for (int64_t id = 0; id < open; id++) heap[id] = (entry){0, id};
    for (const sample *each = s->samples; each < s->samples + t.size; each++) {
        while (sizes[heap->id] >= (surplus ? t.most : t.least))
            open--, sink(heap, open, heap[open]);
        surplus -= sizes[heap->id]++ >= t.least;
        homes[each->place] = (int32_t)heap->id;
        sink(heap, open, (entry){heap->cost + each->cost, heap->id});
    }
}

/* Where the list of a part leads to this sample, or would. */
static int32_t *link_to(sharer *s, part *owner, int32_t id) {
    int32_t *link = &owner->first;
    while (*link < id) link = &s->samples[*link].next;
    return link;
}

static void give(sharer *s, int32_t id, part *from, part *to) {
    if (id == s->task.size) return;
    sample *given = &s->samples[id];
    if (from) {
        *link_to(s, from, id) = given->next;
        from->cost -= given->cost, from->length -= given->length, from->size--;
    }
    int32_t *link = link_to(s, to, id);
    given->next = *link, *link = id;
    to->cost += given->cost, to->length += given->length, to->size++;
}

/* Makes the trade of one sample for one or none that narrows the gap most, if there is one. */
static int trade(sharer *s, part *heavy, part *light) {
    const cr_task *t = &s->task;
    const int64_t gap = heavy->cost - light->cost;
    const int may_give = heavy->size > t->least && light->size < t->most;
    int64_t best = heavy->cost / FINENESS, looks = 1;
    int32_t out = heavy->first, in = light->first, best_out = -1, best_in = -1;
    for (; out < t->size && best < gap / 2 && (in < t->size || may_give); looks++) {
        const sample *a = &s->samples[out], *b = &s->samples[in];
        const int64_t cost = a->cost - b->cost, length = a->length - b->length;
        const int fits = light->length + length <= t->budget;
        if (fits && heavy->length - length <= t->budget && MIN(cost, gap - cost) > best)
            best = MIN(cost, gap - cost), best_out = out, best_in = in;
        if (!fits || cost > gap / 2 || in == t->size) out = a->next;
        else in = b->next;
    }
    s->effort -= looks;
    if (best_out < 0) return 0;
    give(s, best_out, heavy, light), give(s, best_in, light, heavy);
    return 1;
}

/* In each round the parts trade once, from the heaviest down, each with the lightest that helps.
 * Returns whether any did. */
static int improve(sharer *s) {
    entry *ranking = s->ranking;
    int64_t active = s->task.parts, trades = 0;
    for (int64_t id = 0; id < active; id++) ranking[id].id = id;
    while (active > 1 && (s->effort -= active) > 0) {
        for (int64_t i = 0; i < active; i++) ranking[i].cost = s->parts[ranking[i].id].cost;
        sort(ranking, active, s->spare);
        int64_t low = 0;
        for (int64_t high = active - 1; low < high && s->effort > 0; low++, high--, trades++) {
            part *heavy = &s->parts[ranking[high].id];
            int64_t light = low;
            while (light < high && !trade(s, heavy, &s->parts[ranking[light].id])) light++;
            if (light == high) break;
            const entry used = ranking[light];
            ranking[light] = ranking[low], ranking[low] = used;
        }
        /* The heaviest is stuck. Only a given start can have left the others far from even. */
        if (!low) active = s->task.lengths ? active - 1 : 0;
    }
    return trades > 0;
}

static void share(sharer *s, int32_t *homes) {
    const cr_task t = s->task;
    const int32_t blank = (int32_t)t.size;
    for (int32_t i = 0; i < blank; i++) s->ranking[i] = (entry){t.costs[i], i};
    sort(s->ranking, t.size, s->spare);
    for (int32_t id = 0; id < blank; id++) {
        const int32_t place = (int32_t)s->ranking[blank - 1 - id].id;
        s->samples[id] = (sample){t.costs[place], t.lengths ? t.lengths[place] : 0, place, blank};
    }
    s->samples[blank] = (sample){.next = blank};
    if (!t.lengths) deal(s, homes);
    for (int64_t id = 0; id < t.parts; id++) s->parts[id] = (part){.first = blank};
    for (int32_t id = blank; id--;) give(s, id, NULL, &s->parts[homes[s->samples[id].place]]);
    while (improve(s) && t.lengths) continue; /* later trades may have freed a stuck part */

    int32_t front = 0, back = (int32_t)t.parts;
    for (const part *each = s->parts; each < s->parts + t.parts; each++) {
        const int32_t home = each->size > t.least ? front++ : --back;
        for (int32_t id = each->first; id < blank; id = s->samples[id].next)
            homes[s->samples[id].place] = home;
    }
}

/* Writes each sample's part into `homes`; the parts of more than `least` come first. With lengths,
 * it starts from the homes that it is given. Returns 0 when out of memory. */
static int cr_even(cr_task task, int32_t *homes) {
    sharer s = {
        task,
        malloc((task.size + 1) * sizeof(sample)),
        malloc(task.parts * sizeof(part)),
        malloc(task.size * sizeof(entry)),
        malloc(task.size * sizeof(entry)),
        EFFORT * task.size * bit_length(task.size),
    };
    const int fits = s.samples && s.parts && s.ranking && s.spare;
    if (fits) share(&s, homes);
    free(s.samples), free(s.parts), free(s.ranking), free(s.spare);
    return fits;
}

/* Makes each run as long as `cap` allows, but leaves enough for the others. Only the first `tied`
 * runs may reach the cap. A run of `least` may exceed it, so that one huge sample does not excuse
 * the rest from being even. Returns whether the runs hold all samples. */
static int cut_within(cr_task t, const int64_t *limits, int64_t cap, int64_t tied, int64_t *ends) {
    int64_t end = 0;
    for (int64_t run = 0; run < t.parts; ends[run++] = end) {
        const int64_t start = end, last = t.size - (t.parts - 1 - run) * t.least;
        for (int64_t largest = 0, limit = t.most; end < last; end++) {
            const int64_t count = end - start + 1;
            if (t.costs[end] > largest) largest = t.costs[end];
            limit = MIN(limit, limits[end]);
            if (count > t.least && (count > limit || count * largest > cap - (run >= tied))) break;
        }
    }
    return end == t.size;
}

/* Finds the lowest cap, and then the fewest runs that must reach it: else 34 equal samples in 8
 * runs would be six of 5, a 3 and a 1. Returns 0 if the limits need more runs. */
static int cr_cut_evenly(cr_task task, const int64_t *limits, int64_t *ends) {
    int64_t cap = 0, tied = task.parts;
    for (int64_t i = 0; i < task.size; i++)
        if (task.costs[i] * task.size > cap) cap = task.costs[i] * task.size;
    for (int64_t step = (uint64_t)1 << bit_length(cap) >> 1; step; step /= 2)
        if (step <= cap && cut_within(task, limits, cap - step, tied, ends)) cap -= step;
    for (int64_t step = (uint64_t)1 << bit_length(tied) >> 1; step; step /= 2)
        if (step <= tied && cut_within(task, limits, cap, tied - step, ends)) tied -= step;
    return cut_within(task, limits, cap, tied, ends);
}
