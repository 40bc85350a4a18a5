/* Integer arithmetic that all kernels share. Every saved order rests on these exact bits. */
#ifndef CROUPIER_ARITHMETIC_H
#define CROUPIER_ARITHMETIC_H

#include <stdint.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))

/* CROUPIER_PORTABLE builds what other compilers and processors get, to compare the two. */
#if defined(__SIZEOF_INT128__) && !defined(CROUPIER_PORTABLE)
#define HAS_INT128
#endif

/* VECTORISED compiles a function once for each instruction set, and the loader picks one. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(CROUPIER_PORTABLE)
#if __GNUC__ >= 12
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#endif
#define vector_scale scale_by_halves
#else
#define VECTORISED
#define vector_scale scale
#endif

/* Loops that read a large table at random ask for each entry this many turns before they use it. */
enum { AHEAD = 32 };
#ifdef __GNUC__
#define PREFETCH(address) __builtin_prefetch(address)
#else
#define PREFETCH(address) ((void)0)
#endif

/* Output number `counter` of SplitMix64 (Steele, Lea and Flood, 2014) seeded with `key`. */
static inline uint64_t hash64(uint64_t key, uint64_t counter) {
    uint64_t x = key + (counter + 1) * 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

/* `scale` from 32-bit products: slower by itself, but a loop of it vectorises. */
static inline uint64_t scale_by_halves(uint64_t fraction, uint64_t bound) {
    uint64_t a = fraction >> 32, b = (uint32_t)fraction, c = bound >> 32, d = (uint32_t)bound;
    uint64_t middle = a * d + (b * d >> 32);
    return a * c + (middle >> 32) + ((b * c + (uint32_t)middle) >> 32);
}

/* floor(fraction * bound / 2^64): for a hash, a number below `bound`. */
static inline uint64_t scale(uint64_t fraction, uint64_t bound) {
#ifdef HAS_INT128
    return (uint64_t)((unsigned __int128)fraction * bound >> 64);
#else
    return scale_by_halves(fraction, bound);
#endif
}

/* floor(2^64 * part / whole), for part < whole < 2^63. */
static inline uint64_t fraction_of(uint64_t part, uint64_t whole) {
#ifdef HAS_INT128
    return (uint64_t)(((unsigned __int128)part << 64) / whole);
#else
    uint64_t fraction = 0;
    for (int bit = 0; bit < 64; bit++) {
        part *= 2;
        fraction = fraction * 2 + (part >= whole);
        if (part >= whole) part -= whole;
    }
    return fraction;
#endif
}

static inline int bit_length(uint64_t x) {
    int bits = 0;
    for (; x; x >>= 1) bits++;
    return bits;
}

#endif
