/* Which source each draw of a mix goes to, with random access.
 *
 * The sources are the leaves of a tree, and each fork shares its draws out as in strata.h. Where
 * the sources run out, a fork's draws are cut into stages. A stage ends with the last draw of a
 * source beneath the fork, and the next mixes the children by the weights that they have left. A
 * source so costs one stage in each fork above it.
 */
#include <string.h>

#include "strata.h"

/* A child is the number of a fork, or ~source for a leaf. Children come before their fork. */
typedef struct {
    int64_t light, heavy;
    uint64_t light_weight, weight;
} cr_fork;

typedef struct {
    int64_t start, stop; /* among the fork's draws */
    int64_t light;       /* how many of those before it were the light child's */
    uint64_t weight;     /* 0 in the stage that marks the end */
    strata lesser;       /* of the child that now weighs less; of no width if that has run out */
    uint64_t is_swapped; /* that child is the heavy one */
} cr_stage;

typedef struct {
    cr_stage *stages;
    int64_t count;
} cr_timeline;

typedef struct {
    uint64_t key;
    int64_t root;
    cr_fork *forks;
    cr_timeline *timelines; /* one for each fork, or NULL if the sources never run out */
} cr_tree;

typedef struct {
    int64_t node;
    uint64_t weight; /* 0 for no tree */
} subtree;

static subtree join(subtree a, subtree b, cr_fork *forks, int64_t *count) {
    const subtree light = a.weight <= b.weight ? a : b, heavy = a.weight <= b.weight ? b : a;
    forks[*count] = (cr_fork){light.node, heavy.node, light.weight, a.weight + b.weight};
    return (subtree){(*count)++, a.weight + b.weight};
}

/* Joins weights of equal bit length, like the carries of a binary counter, and then the rest from
 * the lightest. A fork's error reaches a source scaled by the source's share of the child, and in
 * this tree those shares sum to at most 1 + 1 + 1/2 + 1/4 + ... = 3. In Huffman's they need not.
 * Returns the root. `forks` has room for `size` entries, and some weight is above 0. */
static int64_t cr_mix_build(const int64_t *weights, int64_t size, cr_fork *forks) {
    subtree waiting[64] = {{0, 0}}, root = {0, 0};
    int64_t count = 0;
    for (int64_t source = 0; source < size; source++) {
        subtree tree = {~source, (uint64_t)weights[source]};
        if (!tree.weight) continue;
        int bits = bit_length(tree.weight);
        for (; waiting[bits].weight; waiting[bits++].weight = 0)
            tree = join(waiting[bits], tree, forks, &count);
        waiting[bits] = tree;
    }
    for (int bits = 0; bits < 64; bits++)
        if (waiting[bits].weight)
            root = root.weight ? join(root, waiting[bits], forks, &count) : waiting[bits];
    return root.node;
}

/* How many of a stage's first `draws` draws are the light child's. */
static int64_t light_among(const cr_stage *s, int64_t draws) {
    const int64_t lesser = s->lesser.width ? decide(&s->lesser, draws) >> 1 : 0;
    return s->is_swapped ? draws - lesser : lesser;
}

/* The fewest draws that give either child all that it is owed. */
static int64_t length_of(const cr_stage *s, int64_t light_owed, int64_t heavy_owed) {
    if (!s->lesser.width) return s->is_swapped ? light_owed : heavy_owed;
    int64_t low = 1, high = light_owed + heavy_owed;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2, light = light_among(s, middle);
        if (light >= light_owed || middle - light >= heavy_owed) high = middle;
        else low = middle + 1;
    }
    return low;
}

/* Writes a fork's stages, given those of its children, and returns their number. */
static int64_t merge(uint64_t key, const cr_stage *light, const cr_stage *heavy, cr_stage *out) {
    for (int64_t count = 0, to_light = 0, to_heavy = 0;; count++) {
        const uint64_t lesser = MIN(light->weight, heavy->weight);
        cr_stage *s = &out[count];
        *s = (cr_stage){to_light + to_heavy, 0, to_light, light->weight + heavy->weight, {0},
                        lesser < light->weight};
        if (!s->weight) return count;
        if (lesser) s->lesser = strata_of(count ? hash64(key, ~count) : key, lesser, s->weight);
        const int64_t light_owed = light->weight ? light[1].start - to_light : -1;
        const int64_t heavy_owed = heavy->weight ? heavy[1].start - to_heavy : -1;
        const int64_t length = length_of(s, light_owed, heavy_owed), given = light_among(s, length);
        to_light += given, to_heavy += length - given, s->stop = s->start + length;
        light += given == light_owed, heavy += length - given == heavy_owed;
    }
}

/* Returns the room that all forks need: a stage for each source beneath them, and an end. */
static int64_t cr_mix_count_stages(const cr_tree *t) {
    int64_t room = 0;
    for (int64_t node = 0; node <= t->root; node++) {
        const int64_t light = t->forks[node].light, heavy = t->forks[node].heavy;
        t->timelines[node].count = (light < 0 ? 1 : t->timelines[light].count) +
                                   (heavy < 0 ? 1 : t->timelines[heavy].count);
        room += t->timelines[node].count + 1;
    }
    return room;
}

/* Lays the stages out in that room, for sources that each run out after `sizes` draws. */
static void cr_mix_drain(const cr_tree *t, const int64_t *weights, const int64_t *sizes,
                         cr_stage *next) {
    for (int64_t node = 0; node <= t->root; node++) {
        const int64_t children[2] = {t->forks[node].light, t->forks[node].heavy};
        cr_stage leaves[2][2] = {{{0}}}, *below[2];
        for (int side = 0; side < 2; side++) {
            const int64_t child = children[side];
            below[side] = child < 0 ? leaves[side] : t->timelines[child].stages;
            if (child >= 0) continue;
            leaves[side][0].weight = weights[~child], leaves[side][1].start = sizes[~child];
        }
        const int64_t count = merge(hash64(t->key, node), below[0], below[1], next);
        t->timelines[node] = (cr_timeline){next, count};
        next += count + 1;
    }
}

static inline cr_stage stage_at(const cr_tree *t, int64_t node, int64_t draw) {
    const cr_fork *f = &t->forks[node];
    if (!t->timelines)
        return (cr_stage){.lesser = strata_of(hash64(t->key, node), f->light_weight, f->weight)};
    const cr_stage *s = t->timelines[node].stages;
    for (int64_t left = t->timelines[node].count; left > 1; left -= left / 2)
        s += s[left / 2].start <= draw ? left / 2 : 0;
    return *s;
}

/* `decide` for the light child, over the fork's whole run. */
VECTORISED static void decide_in(cr_stage s, const int64_t *restrict draws,
                                 uint64_t *restrict verdicts, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const uint64_t draw = draws[i] - s.start;
        const uint64_t lesser = s.lesser.width ? decide(&s.lesser, draw) : 0;
        verdicts[i] = 2 * s.light + (s.is_swapped ? 2 * draw + 1 - lesser : lesser);
    }
}

/* Groups the draws by source. Each becomes its source's own draw number, and keeps its slot
 * beside it. `spare` has room for 2 * count entries. */
static void cr_mix_route(const cr_tree *t, int64_t node, int64_t *draws, int64_t *slots,
                         int64_t *sources, int64_t count, int64_t *spare) {
    if (node < 0 || !count) {
        for (int64_t i = 0; i < count; i++) sources[i] = ~node;
        return;
    }
    uint64_t *verdicts = (uint64_t *)sources; /* free until a leaf fills it */
    for (int64_t first = 0, end = t->timelines ? 0 : count; first < count; first = end) {
        const cr_stage s = stage_at(t, node, draws[first]);
        while (end < count && s.start <= draws[end] && draws[end] < s.stop) end++;
        decide_in(s, draws + first, verdicts + first, end - first);
    }

    /* Writing to both sides spares a branch that no processor could predict. */
    int64_t *light_draws = spare, *light_slots = spare + count, heavy = 0, light = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t before = verdicts[i] >> 1, is_light = verdicts[i] & 1;
        const int64_t draw = draws[i], slot = slots[i];
        light_draws[light] = before, light_slots[light] = slot;
        draws[heavy] = draw - before, slots[heavy] = slot;
        light += is_light, heavy += 1 - is_light;
    }
    memcpy(draws + heavy, light_draws, light * sizeof *draws);
    memcpy(slots + heavy, light_slots, light * sizeof *slots);
    cr_mix_route(t, t->forks[node].heavy, draws, slots, sources, heavy, spare);
    cr_mix_route(t, t->forks[node].light, draws + heavy, slots + heavy, sources + heavy, light,
                 spare);
}

/* Writes how many of the first `draws` draws each source gets. */
static void cr_mix_count(const cr_tree *t, int64_t node, int64_t draws, int64_t *counts) {
    if (node < 0) {
        counts[~node] = draws;
        return;
    }
    const cr_stage s = stage_at(t, node, draws);
    const int64_t light = s.light + light_among(&s, draws - s.start);
    cr_mix_count(t, t->forks[node].light, light, counts);
    cr_mix_count(t, t->forks[node].heavy, draws - light, counts);
}
