/* A mix whose sources run out, with random access.
 *
 * It is the tree of mix.c, where a fork's draws are cut into stages. A stage ends with the last
 * draw of a source beneath the fork, and the next mixes the children by the weights that they have
 * left. A source so costs one stage in each fork above it.
 */
#include <stdlib.h>
#include <string.h>

#include "draws.h"
#include "strata.h"

typedef struct {
    int64_t start, light; /* the node's draws before it, and how many of them were the light's */
    uint64_t weight;      /* 0 in the stage that marks the end */
    strata lesser;        /* of the child that now weighs less; of no width if that has run out */
    uint64_t is_swapped;  /* that child is the heavy one */
} stage;

typedef struct {
    stage *stages;
    int64_t count;
} timeline;

struct cr_drain {
    cr_fork *forks;
    timeline *timelines; /* one for each fork */
    stage *stages;
    int64_t root;
};

/* How many of a stage's first `draws` draws are the light child's. */
static int64_t light_among(const stage *s, int64_t draws) {
    const int64_t lesser = s->lesser.width ? decide(&s->lesser, draws) >> 1 : 0;
    return s->is_swapped ? draws - lesser : lesser;
}

/* The fewest draws that give either child all that it is owed. */
static int64_t length_of(const stage *s, int64_t light_owed, int64_t heavy_owed) {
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
static int64_t merge(uint64_t key, const stage *light, const stage *heavy, stage *out) {
    for (int64_t count = 0, to_light = 0, to_heavy = 0;; count++) {
        const uint64_t lesser = MIN(light->weight, heavy->weight);
        stage *s = &out[count];
        *s = (stage){to_light + to_heavy, to_light, light->weight + heavy->weight, {0},
                     lesser < light->weight};
        if (!s->weight) return count;
        if (lesser) s->lesser = strata_of(count ? hash64(key, ~count) : key, lesser, s->weight);
        const int64_t light_owed = light->weight ? light[1].start - to_light : -1;
        const int64_t heavy_owed = heavy->weight ? heavy[1].start - to_heavy : -1;
        const int64_t length = length_of(s, light_owed, heavy_owed), given = light_among(s, length);
        to_light += given, to_heavy += length - given;
        light += given == light_owed, heavy += length - given == heavy_owed;
    }
}

cr_drain *cr_drain_build(uint64_t key, const int64_t *weights, const int64_t *sizes,
                         int64_t count) {
    cr_drain *d = calloc(1, sizeof *d);
    if (!d) return NULL;
    d->forks = malloc(count * sizeof *d->forks);
    d->timelines = malloc(count * sizeof *d->timelines);
    if (!d->forks || !d->timelines) return cr_drain_free(d), NULL;

    /* Children come before their fork, which has at most a stage for each source, and an end. */
    d->root = cr_mix_build(weights, count, d->forks);
    int64_t room = 1;
    for (int64_t node = 0; node <= d->root; node++) {
        const int64_t light = d->forks[node].light, heavy = d->forks[node].heavy;
        d->timelines[node].count = (light < 0 ? 1 : d->timelines[light].count) +
                                   (heavy < 0 ? 1 : d->timelines[heavy].count);
        room += d->timelines[node].count + 1;
    }
    stage *next = d->stages = malloc(room * sizeof *next);
    if (!next) return cr_drain_free(d), NULL;

    for (int64_t node = 0; node <= d->root; node++) {
        const int64_t children[2] = {d->forks[node].light, d->forks[node].heavy};
        stage leaves[2][2] = {{{0}}}, *below[2];
        for (int side = 0; side < 2; side++) {
            const int64_t child = children[side];
            below[side] = child < 0 ? leaves[side] : d->timelines[child].stages;
            if (child >= 0) continue;
            leaves[side][0].weight = weights[~child], leaves[side][1].start = sizes[~child];
        }
        d->timelines[node] = (timeline){next, merge(hash64(key, node), below[0], below[1], next)};
        next += d->timelines[node].count + 1;
    }
    return d;
}

void cr_drain_free(cr_drain *d) {
    if (d) free(d->forks), free(d->timelines), free(d->stages);
    free(d);
}

static const stage *stage_at(timeline line, int64_t draw) {
    const stage *s = line.stages;
    for (int64_t left = line.count; left > 1; left -= left / 2)
        s += s[left / 2].start <= draw ? left / 2 : 0;
    return s;
}

/* `decide` for the light child, over the fork's whole run. */
VECTORISED static void decide_in(stage s, const int64_t *restrict draws,
                                 uint64_t *restrict verdicts, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const uint64_t draw = draws[i] - s.start;
        const uint64_t lesser = s.lesser.width ? decide(&s.lesser, draw) : 0;
        verdicts[i] = 2 * s.light + (s.is_swapped ? 2 * draw + 1 - lesser : lesser);
    }
}

static void route(const cr_drain *d, int64_t node, int64_t *draws, int64_t *slots,
                  int64_t *sources, int64_t count, int64_t *spare) {
    if (node < 0 || !count) {
        for (int64_t i = 0; i < count; i++) sources[i] = ~node;
        return;
    }
    int64_t *light_draws = spare, *light_slots = spare + count, heavy = 0, light = 0;
    for (int64_t i = 0, end = 0; i < count;) {
        const stage *s = stage_at(d->timelines[node], draws[i]);
        while (end < count && s->start <= draws[end] && draws[end] < s[1].start) end++;
        decide_in(*s, draws + i, (uint64_t *)sources + i, end - i);
        for (; i < end; i++) {
            const uint64_t verdict = sources[i];
            const int64_t before = verdict >> 1, is_light = verdict & 1;
            light_draws[light] = before, light_slots[light] = slots[i];
            draws[heavy] = draws[i] - before, slots[heavy] = slots[i];
            light += is_light, heavy += 1 - is_light;
        }
    }
    memcpy(draws + heavy, light_draws, light * sizeof *draws);
    memcpy(slots + heavy, light_slots, light * sizeof *slots);
    route(d, d->forks[node].heavy, draws, slots, sources, heavy, spare);
    route(d, d->forks[node].light, draws + heavy, slots + heavy, sources + heavy, light, spare);
}

void cr_drain_route(const cr_drain *d, int64_t *draws, int64_t *slots, int64_t *sources,
                    int64_t count, int64_t *spare) {
    route(d, d->root, draws, slots, sources, count, spare);
}

static void count_beneath(const cr_drain *d, int64_t node, int64_t draws, int64_t *counts) {
    if (node < 0) {
        counts[~node] = draws;
        return;
    }
    const stage *s = stage_at(d->timelines[node], draws);
    const int64_t light = s->light + light_among(s, draws - s->start);
    count_beneath(d, d->forks[node].light, light, counts);
    count_beneath(d, d->forks[node].heavy, draws - light, counts);
}

void cr_drain_count(const cr_drain *d, int64_t draws, int64_t *counts) {
    count_beneath(d, d->root, draws, counts);
}
