/* A given number of batches, in none of which a key comes twice.
 *
 * Each sample wishes for the batch that its position falls in. Those with the most frequent keys
 * choose first, and the others fill up. Where that gets stuck, two batches trade a Kempe chain: a
 * sample of one, the samples of the other that share a key with it, and so on. No trade can bring
 * equal keys together. With two keys to a sample a chain is a path or a ring, so trades can always
 * even the sizes out (de Werra's balanced edge colourings).
 */
#include <string.h>

#include "arithmetic.h"

/* `width` keys for each of `size` samples, fewer than 2^31 in all, and each below `kinds`. */
typedef struct {
    const int32_t *keys;
    int64_t size, width, kinds;
} cr_keyed;

typedef struct {
    int32_t count, last, chosen; /* `count`: the samples that have it */
    uint32_t start;
} cr_key;

enum { OUT = -1, CHOSEN = -2 }; /* the homes of samples that are in no batch */
enum { NEAR = 16, FAR = 32 };   /* how many batches a sample tries by its wish, and then at random */
enum { PATIENCE = 32, CREDIT = 128 }; /* at effort 1: rounds in vain, and look-ups for each key */

typedef struct {
    int32_t batch, sample; /* OUT where empty */
} slot;

/* A key's hash table from batch to sample, at most half full. A key that comes once has none. */
typedef struct {
    uint32_t start, size;
} table;

typedef struct {
    int32_t sample, wish;
} turn;

typedef struct {
    cr_keyed in;
    cr_key *tallies;
    table *tables; /* one for each key of each sample */
    slot *slots;
    turn *turns;
    int32_t *homes, *chain;         /* by sample */
    int32_t *room, *quotas, *open;  /* by batch; a batch above its quota has room below 0 */
    int64_t batches, chosen, effort, credit;
    uint64_t rolls;
} state;

#define EACH_TABLE(t, s, sample)                                                                   \
    for (const table *t = (s)->tables + (sample) * (s)->in.width, *end = t + (s)->in.width;        \
         t < end; t++)                                                                             \
        if (t->size)

static int64_t roll(state *s, int64_t bound) { return scale(hash64(0, s->rolls++), bound); }

static void renew_credit(state *s) {
    s->credit = s->effort * CREDIT * (s->in.size * s->in.width + 256);
}

/* Which sample holds a key in a batch. */

static uint32_t first_place(table t, uint32_t batch) {
    return (uint64_t)(uint32_t)(batch * 0x9e3779b9u) * t.size >> 32;
}

#define FIRST_SLOT(s, t, batch) ((s)->slots + (t)->start + first_place(*(t), batch))

static uint32_t next_place(table t, uint32_t place) { return place + 1 < t.size ? place + 1 : 0; }

/* The batch's slot, or the empty one that it would take. */
static inline slot *find(state *s, table t, int32_t batch) {
    slot *slots = s->slots + t.start;
    uint32_t place = first_place(t, batch);
    while (slots[place].batch != batch && slots[place].batch != OUT) place = next_place(t, place);
    s->credit--;
    return slots + place;
}

static inline int fits(state *s, int32_t sample, int32_t batch) {
    EACH_TABLE(t, s, sample) if (find(s, *t, batch)->batch != OUT) return 0;
    return 1;
}

static inline void put(state *s, int32_t sample, int32_t batch) {
    EACH_TABLE(t, s, sample) *find(s, *t, batch) = (slot){batch, sample};
    s->homes[sample] = batch, s->room[batch]--;
}

/* The slots behind the hole go in again, so that no search stops short of them. */
static void take_out(state *s, int32_t sample, int32_t batch) {
    EACH_TABLE(t, s, sample) {
        slot *slots = s->slots + t->start;
        uint32_t place = (uint32_t)(find(s, *t, batch) - slots);
        slots[place].batch = OUT;
        while (slots[place = next_place(*t, place)].batch != OUT) {
            const slot moved = slots[place];
            slots[place].batch = OUT;
            *find(s, *t, moved.batch) = moved;
        }
    }
    s->room[batch]++;
}

/* Trades the chain of `sample` with batch `other`, if it has at most `longest` samples and `other`
 * gains from `least` to `most` by it. Returns whether it did. */
static int trade(state *s, int32_t sample, int32_t other, int64_t longest, int64_t least,
                 int64_t most) {
    int32_t *homes = s->homes, *chain = s->chain;
    const int32_t own = homes[sample], both = own ^ other;
    int64_t length = 1, gain = 0;
    chain[0] = sample, homes[sample] = ~own; /* which marks it as on the chain */
    for (int64_t i = 0, asked = 2; i < length && length <= longest; i++) {
        if (i == asked) { /* asks for all slots and rivals in sight, so that the reads overlap */
            for (int64_t k = i; k < length; k++) EACH_TABLE(t, s, chain[k])
                PREFETCH(FIRST_SLOT(s, t, own)), PREFETCH(FIRST_SLOT(s, t, other));
            for (; asked < length; asked++) EACH_TABLE(t, s, chain[asked]) {
                const int32_t rival = FIRST_SLOT(s, t, ~homes[chain[asked]] ^ both)->sample;
                PREFETCH(homes + rival), PREFETCH(s->tables + rival * s->in.width);
            }
        }
        const int32_t opposite = ~homes[chain[i]] ^ both;
        gain += opposite == other ? 1 : -1;
        EACH_TABLE(t, s, chain[i]) {
            const slot rival = *find(s, *t, opposite);
            if (rival.batch != OUT && homes[rival.sample] >= 0)
                chain[length++] = rival.sample, homes[rival.sample] = ~opposite;
        }
    }
    for (int64_t i = 0; i < length; i++) homes[chain[i]] = ~homes[chain[i]];
    if (length > longest || gain < least || gain > most) return 0;
    for (int64_t i = 0; i < length; i++) take_out(s, chain[i], homes[chain[i]]);
    for (int64_t i = 0; i < length; i++) put(s, chain[i], homes[chain[i]] ^ both);
    return 1;
}

/* Placing the samples. */

/* There is one while a chosen sample with that key is unplaced. */
static int32_t batch_without(state *s, table t) {
    int32_t batch;
    do batch = (int32_t)roll(s, s->batches);
    while (t.size && find(s, t, batch)->batch != OUT);
    return batch;
}

/* Takes a batch that lacks one of the sample's keys, and trades the others away from it. */
static int32_t clear_batch(state *s, int32_t sample) {
    const int32_t batch = batch_without(s, s->tables[sample * s->in.width + roll(s, s->in.width)]);
    EACH_TABLE(t, s, sample) {
        const slot rival = *find(s, *t, batch);
        if (rival.batch != OUT)
            trade(s, rival.sample, batch_without(s, *t), INT32_MAX, INT32_MIN, INT32_MAX);
    }
    return batch;
}

/* A batch that the sample fits in, with room if it sees one; or else OUT. */
static int32_t find_home(state *s, turn at) {
    for (int64_t i = 0; i <= NEAR; i++) {
        const int64_t near = at.wish + (i & 1 ? i / 2 + 1 : -i / 2);
        if (0 <= near && near < s->batches && s->room[near] > 0 && fits(s, at.sample, near))
            return (int32_t)near;
    }
    for (int64_t round = 0, tries = FAR; round < s->effort * PATIENCE; round++) {
        int32_t best = OUT;
        for (int64_t i = 0; i < tries && (best == OUT || s->room[best] <= 0); i++) {
            const int32_t far = (int32_t)roll(s, s->batches);
            if ((best == OUT || s->room[far] > s->room[best]) && fits(s, at.sample, far)) best = far;
        }
        if (best != OUT || s->credit < 0) return best;
        if (fits(s, at.sample, best = clear_batch(s, at.sample))) return best;
        if (tries < s->batches) tries *= 2;
    }
    return OUT;
}

/* Returns 0 at a sample that finds no home, unless it `drops` it. */
static int place_all(state *s, int64_t sharing, int drops) {
    for (int64_t i = 0; i < sharing; i++) {
        if (i + AHEAD < sharing) {
            const turn later = s->turns[i + AHEAD], soon = s->turns[i + AHEAD / 2];
            PREFETCH(s->tables + later.sample * s->in.width), PREFETCH(s->homes + later.sample);
            EACH_TABLE(t, s, soon.sample) PREFETCH(FIRST_SLOT(s, t, soon.wish));
        }
        const int32_t sample = s->turns[i].sample, home = find_home(s, s->turns[i]);
        if (home != OUT) put(s, sample, home);
        else if (drops) s->homes[sample] = OUT;
        else return 0;
    }
    for (int64_t i = sharing, batch = 0; i < s->chosen; i++) {
        while (s->room[batch] <= 0) batch++;
        s->homes[s->turns[i].sample] = (int32_t)batch, s->room[batch]--;
    }
    return 1;
}

/* Evening the sizes out. */

static int64_t list_open(state *s) {
    int64_t count = 0;
    for (int32_t batch = 0; batch < s->batches; batch++)
        if (s->room[batch] > 0) s->open[count++] = batch;
    return count;
}

static int is_within_quotas(const state *s) {
    for (int64_t batch = 0; batch < s->batches; batch++)
        if (s->room[batch] < 0) return 0;
    return 1;
}

/* Trades from batches above their quota to those below, by short chains first. */
static int level(state *s) {
    renew_credit(s);
    int64_t open = list_open(s), longest = 1;
    for (int64_t idle = 0; idle < s->effort * PATIENCE && !is_within_quotas(s); idle++) {
        s->credit -= s->chosen / 4;
        for (int64_t i = s->chosen; i-- && open;) {
            if (s->credit < 0) return is_within_quotas(s);
            const int32_t sample = s->turns[i].sample, own = s->homes[sample];
            if (own == OUT || s->room[own] >= 0) continue;
            int32_t *other = &s->open[roll(s, open)];
            if (!trade(s, sample, *other, longest, 1, MIN(-s->room[own], s->room[*other]))) continue;
            if (!s->room[*other]) *other = s->open[--open];
            idle = 0;
        }
        if (longest < s->chosen) longest = 2 * longest + 1;
    }
    return is_within_quotas(s);
}

/* Where even sizes are out of reach, any from 1 to `most` will do. */
static int relax(state *s, int64_t most) {
    for (int64_t batch = 0; batch < s->batches; batch++) {
        if (s->room[batch] == s->quotas[batch]) return 0;
        s->room[batch] += (int32_t)(most - s->quotas[batch]);
    }
    return level(s);
}

/* Leaves out what is too much, and fills the gaps with the earliest samples left out. */
static int top_up(state *s) {
    for (int32_t sample = (int32_t)s->in.size; sample--;)
        if (s->homes[sample] != OUT && s->room[s->homes[sample]] < 0)
            take_out(s, sample, s->homes[sample]), s->homes[sample] = OUT;
    renew_credit(s);
    int64_t open = list_open(s);
    for (int32_t sample = 0; sample < s->in.size && s->credit > 0; sample++)
        for (int64_t i = 0; i < open && s->homes[sample] == OUT; i++) {
            if (!fits(s, sample, s->open[i])) continue;
            put(s, sample, s->open[i]);
            if (!s->room[s->open[i]]) s->open[i] = s->open[--open];
        }
    return !open;
}

/* Setting out. */

/* `tallies` starts as zeros, one for each kind. */
static void cr_count_keys(cr_keyed in, cr_key *tallies) {
    const int64_t total = in.size * in.width;
    for (int64_t sample = 1, i = 0; sample <= in.size; sample++)
        for (; i < sample * in.width; i++) {
            if (i + AHEAD < total) PREFETCH(tallies + in.keys[i + AHEAD]);
            cr_key *key = tallies + in.keys[i];
            key->count += key->last != sample, key->last = (int32_t)sample;
        }
}

/* Returns the number of slots. A key that a sample has twice gets its table once. */
static int64_t lay_out_tables(state *s) {
    const int64_t total = s->in.size * s->in.width;
    int64_t slots = 0;
    for (int64_t sample = 1, i = 0; sample <= s->in.size; sample++)
        for (; i < sample * s->in.width; i++) {
            if (i + AHEAD < total) PREFETCH(s->tallies + s->in.keys[i + AHEAD]);
            cr_key *key = s->tallies + s->in.keys[i];
            const uint32_t size = key->count > 1 ? 2 * (uint32_t)MIN(key->count, s->batches) : 0;
            if (key->last > 0) key->start = (uint32_t)slots, slots += size;
            s->tables[i] = (table){key->start, key->last == -sample ? 0 : size};
            key->last = (int32_t)-sample;
        }
    return slots;
}

/* Chooses the earliest samples, up to `wanted`, so that no key has more than there are batches. It
 * passes over those with more than `crowded` keys that are too frequent to keep whole. */
static void choose(state *s, int64_t wanted, int64_t crowded) {
    for (int64_t sample = 0; sample < s->in.size && s->chosen < wanted; sample++) {
        int64_t found = 0, is_free = s->homes[sample] == OUT;
        EACH_TABLE(t, s, sample) {
            const cr_key *key = s->tallies + s->in.keys[t - s->tables];
            found += key->count > s->batches, is_free &= key->chosen < s->batches;
        }
        if (!is_free || found > crowded) continue;
        EACH_TABLE(t, s, sample) s->tallies[s->in.keys[t - s->tables]].chosen++;
        s->homes[sample] = CHOSEN, s->chosen++;
    }
}

/* The earliest if they are enough. If not, a sample that would use up two keys gives way. */
static int choose_enough(state *s, int64_t wanted) {
    for (int is_sparing = 0; is_sparing < 2 && s->chosen < wanted; is_sparing++) {
        for (int64_t key = 0; key < s->in.kinds; key++) s->tallies[key].chosen = 0;
        for (int64_t sample = 0; sample < s->in.size; sample++) s->homes[sample] = OUT;
        s->chosen = 0;
        if (is_sparing) choose(s, wanted, 1);
        choose(s, wanted, s->in.width);
    }
    return s->chosen == wanted;
}

static int choose_all(state *s) {
    for (int64_t key = 0; key < s->in.kinds; key++)
        if (s->tallies[key].count > s->batches) return 0;
    for (; s->chosen < s->in.size; s->chosen++) s->homes[s->chosen] = CHOSEN;
    return 1;
}

/* Sorts the chosen by their most frequent key, and gives each batch the quota that wishes for it.
 * Returns how many share a key. */
static int64_t line_up(state *s) {
    int32_t *ranks = s->chain, *starts = s->open;
    for (int64_t sample = 0; sample < s->in.size; sample++) {
        uint32_t largest = 0;
        EACH_TABLE(t, s, sample) largest = t->size > largest ? t->size : largest;
        ranks[sample] = (int32_t)(s->batches - largest / 2);
        starts[ranks[sample] + 1] += s->homes[sample] == CHOSEN;
    }
    for (int64_t rank = 0; rank < s->batches; rank++) starts[rank + 1] += starts[rank];
    const int64_t sharing = starts[s->batches];
    for (int64_t sample = 0, wish = 0, share = 0; sample < s->in.size; sample++) {
        if (s->homes[sample] != CHOSEN) continue;
        s->turns[starts[ranks[sample]]++] = (turn){(int32_t)sample, (int32_t)wish};
        s->room[wish] = ++s->quotas[wish];
        if ((share += s->batches) >= s->chosen) share -= s->chosen, wish++;
    }
    return sharing;
}

/* Writes `homes`, or returns 0. `tallies` comes from `cr_count_keys`, and `spare` has room for
 * 3 * batches + 2 + size * (3 + 6 * width) entries. */
static int cr_keep_apart(cr_keyed in, cr_key *tallies, int64_t batches, int64_t most, int drops,
                         int64_t effort, int32_t *homes, int32_t *spare) {
    state s = {.in = in, .tallies = tallies, .homes = homes, .batches = batches, .effort = effort};
    s.room = memset(spare, 0, (3 * batches + 2) * sizeof *spare);
    s.quotas = s.room + batches, s.open = s.quotas + batches, s.chain = s.open + batches + 2;
    s.turns = (turn *)(s.chain + in.size), s.tables = (table *)(s.turns + in.size);
    s.slots = (slot *)(s.tables + in.size * in.width);
    memset(s.slots, OUT, lay_out_tables(&s) * sizeof(slot));

    if (!(drops ? choose_enough(&s, batches * most) : choose_all(&s))) return 0;
    renew_credit(&s);
    if (!place_all(&s, line_up(&s), drops)) return 0;
    const int is_even = level(&s);
    return drops ? top_up(&s) : is_even || relax(&s, most);
}
