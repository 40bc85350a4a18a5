/* Which child of a fork a draw goes to, in any mix.
 *
 * A fork cuts its draws into strata, one for each draw of its lighter child, and hashes where in
 * the stratum that draw falls. So the child's count stays within 1 of its share, and is exact after
 * each whole run of the fork's weight.
 */
#include "arithmetic.h"

/* On a line where each draw is `width` long, each stratum is `span` long. */
typedef struct {
    uint64_t key, width, span;
    uint64_t share, per_width; /* width / span and 1 / width, as fractions of 2^64 */
    uint64_t whole, rest;      /* span = whole * width + rest */
} strata;

static inline strata strata_of(uint64_t key, uint64_t width, uint64_t span) {
    return (strata){key, width, span, fraction_of(width, span), UINT64_MAX / width, span / width,
                    span % width};
}

/* One hash serves a stratum's three choices, each from its own leading bits. */
static inline uint64_t rotated(uint64_t hash, int bits) {
    return hash << bits | hash >> (64 - bits);
}

/* Returns twice the light child's draws before `draw`, plus 1 if `draw` is its next.
 *
 * A draw across two strata goes to either in proportion to its overlap, and is then picked with
 * exactly the child's share; the draws inside split what chance is left. Every draw so has the
 * same chance, whatever the stride. Rounded strata would give a rank of five 50% for a 40% source.
 */
static inline uint64_t decide(const strata *s, uint64_t draw) {
    const uint64_t width = s->width, span = s->span;

    /* Both divisions multiply by a reciprocal, and may come out one too low. */
    uint64_t stratum = vector_scale(s->share, draw), offset = draw * width - stratum * span;
    uint64_t carry = offset >= span;
    stratum += carry, offset -= span & -carry;
    uint64_t place = vector_scale(s->per_width, offset), head = offset - place * width;
    carry = head >= width;
    place += carry, head -= width & -carry;

    /* `head` and `tail` of the stratum go to draws across its ends, and `inside` lie between. */
    const uint64_t is_tight = head > s->rest;
    const uint64_t inside = s->whole - is_tight, tail = s->rest - head + (width & -is_tight);
    const uint64_t own = hash64(s->key, stratum), next = hash64(s->key, stratum + 1);
    const uint64_t has_first = vector_scale(rotated(own, 48), width) + head >= width;
    const uint64_t has_last = vector_scale(rotated(next, 48), width) < tail;
    const uint64_t picks_first = has_first & (rotated(own, 32) < s->share);
    const uint64_t picks_last = has_last & (~rotated(own, 32) < s->share);
    const uint64_t picked = picks_last ? inside : vector_scale(own, inside);

    const uint64_t opens_next = (place == inside) & !has_last & (rotated(next, 32) < s->share);
    const uint64_t is_light = ((place == picked) & !picks_first) | opens_next;
    return 2 * (stratum + (picks_first | (place > picked))) + is_light;
}
