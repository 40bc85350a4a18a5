/* std::mt19937 and what libstdc++ draws from it, as GCC 8 and 9 build them. Later releases bound a
 * draw in another way, and so give other orders.
 *
 * The engine is Matsumoto and Nishimura's "Mersenne Twister" (1998), with the seeding of 2002. It
 * is its words, and then how many of them are used. Any contents are safe.
 */
#include "arithmetic.h"

enum { WORDS = 624, LAG = 397 };

static void cr_seed(uint32_t *engine, uint32_t seed) {
    for (uint32_t i = 0; i < WORDS; i++) {
        engine[i] = seed;
        seed = 1812433253u * (seed ^ seed >> 30) + i + 1;
    }
    engine[WORDS] = WORDS;
}

static void twist(uint32_t *engine) {
    for (int i = 0; i < WORDS; i++) {
        const uint32_t joined = (engine[i] & 0x80000000u) | (engine[(i + 1) % WORDS] & 0x7fffffffu);
        engine[i] = engine[(i + LAG) % WORDS] ^ joined >> 1 ^ (joined & 1) * 0x9908b0dfu;
    }
}

static inline uint32_t next_word(uint32_t *engine) {
    uint32_t used = engine[WORDS];
    if (used >= WORDS) twist(engine), used = 0;
    engine[WORDS] = used + 1;
    uint32_t word = engine[used];
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680u;
    word ^= word << 15 & 0xefc60000u;
    return word ^ word >> 18;
}

/* std::uniform_int_distribution from 0 to bound - 1, for a bound above 0. */
static inline uint32_t cr_below(uint32_t *engine, uint32_t bound) {
    const uint32_t width = UINT32_MAX / bound;
    uint32_t word;
    do word = next_word(engine);
    while (word >= bound * width);
    return word / width;
}

static inline void swap(int64_t *values, uint32_t a, uint32_t b) {
    const int64_t held = values[a];
    values[a] = values[b], values[b] = held;
}

static void cr_shuffle(uint32_t *engine, int64_t *values, uint32_t size) {
    /* Where size squared fits a word, one draw serves two items. An odd one out goes first. */
    const uint32_t alone = size > UINT16_MAX ? size : MIN(size, 2 - size % 2);
    uint32_t i = 1;
    for (; i < alone; i++) swap(values, i, cr_below(engine, i + 1));
    for (; i < size; i += 2) {
        const uint32_t both = cr_below(engine, (i + 1) * (i + 2));
        swap(values, i, both / (i + 2));
        swap(values, i + 1, both % (i + 2));
    }
}

/* std::generate_canonical for doubles. */
static double cr_canonical(uint32_t *engine) {
    const double low = next_word(engine), high = next_word(engine);
    const double uniform = (low + high * 0x1p32) * 0x1p-64;
    return MIN(uniform, 1 - 0x1p-53); /* the sum may round up to 2^64 */
}
