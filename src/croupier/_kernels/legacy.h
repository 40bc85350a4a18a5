/* std::mt19937 and what libstdc++ draws from it, as GCC 8 and 9 build them. Later releases bound a
 * draw in another way, and so give other orders. They trust _legacy.pyx to check their input. */
#ifndef CROUPIER_LEGACY_H
#define CROUPIER_LEGACY_H

#include <stdint.h>

/* An engine is 624 words, and then how many of them are used. Any contents are safe. */
enum { CR_ENGINE_SIZE = 625 };

void cr_seed_engine(uint32_t *engine, uint32_t seed);

/* std::shuffle. */
void cr_std_shuffle(uint32_t *engine, int64_t *values, uint32_t size);

/* std::uniform_int_distribution from 0 to bound - 1, for a bound above 0. */
void cr_std_integers(uint32_t *engine, uint32_t bound, int64_t count, int64_t *out);

/* std::generate_canonical for doubles. */
void cr_std_uniforms(uint32_t *engine, int64_t count, double *out);

#endif
