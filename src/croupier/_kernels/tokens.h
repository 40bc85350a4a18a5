/* Kernels that read and cut token streams. They trust _tokens.pyx to check their input. */
#ifndef CROUPIER_TOKENS_H
#define CROUPIER_TOKENS_H

#include <stdint.h>

/* Hashes a file's size, time of change and whether it is deleted. Fails as `fstat` does. */
int cr_stamp(int descriptor, uint64_t *stamp);

typedef struct {
    int64_t size, place;
} cr_read;

/* Returns whether the file has all these bytes and then this stamp, or -1 with errno set. */
int cr_read_at(int descriptor, const cr_read *reads, int64_t count, uint64_t stamp, char *out);

/* Whether the values lie from 0 to `most`, and none is below the one before it. */
int cr_ascends(const int64_t *values, int64_t count, int64_t most);

/* Writes pointers[rows[i] - rows[0]] >> shift. Returns whether no bit was shifted out. */
int cr_follow(const int64_t *rows, int64_t count, const int64_t *pointers, int shift, int64_t *out);

/* `size` tokens of a document from its token `start` on, which is token `place` of the corpus. */
typedef struct {
    int64_t document, start, size, place;
} cr_piece;

/* Shuffles whole runs of documents, and writes the pieces that then hold up to `wanted` tokens from
 * `token` on. The first document is in slot `slot`, and a run is `window` slots from a multiple of
 * it. `deck` has room for a run. Returns the number of pieces. */
int64_t cr_cut_runs(uint64_t key, const int64_t *offsets, int64_t documents, int64_t slot,
                    int64_t window, int64_t token, int64_t wanted, int64_t *deck, cr_piece *pieces);

void cr_count_up(int64_t *out, int64_t count);

/* Makes positions that count up from 0 start again after each `eos`. */
void cr_restart(const int64_t *tokens, int64_t count, int64_t eos, int64_t *positions);

/* Writes the tokens, with -100 where the flag is 0. */
void cr_label(const int64_t *tokens, const char *flags, int64_t count, int64_t *out);

#endif
