/* Hands dealt from a deck that is reshuffled whenever it runs out, with no card twice in a hand.
 * A hand larger than the deck holds whole decks, and only its rest is dealt. */
#include "shuffle.h"

/* Turns `cards` into the next pass. The last `open` cards of the old one began a hand, so they
 * trade places until none is among the cards that complete it. */
static void reshuffle(uint64_t key, int64_t pass, int64_t size, int64_t hand, int64_t open,
                      int64_t *cards, int64_t *held) {
    for (int64_t i = size - open; i < size; i++) held[cards[i]] = pass;
    for (int64_t i = 0; i < size; i++) cards[i] = i;
    cr_permute(hash64(key, pass), size, cards, size);
    for (int64_t i = 0, spare = hand - open; open && i < hand - open; i++) {
        if (held[cards[i]] != pass) continue;
        while (held[cards[spare]] == pass) spare++;
        int64_t card = cards[i];
        cards[i] = cards[spare];
        cards[spare] = card;
    }
}

/* Writes `count` hands from hand `first` on. `cards` and `held` have room for `size` entries. */
static void cr_deal_hands(uint64_t key, int64_t size, int64_t hand, int64_t first, int64_t count,
                          int64_t *cards, int64_t *held, int64_t *out) {
    const int64_t dealt = hand % size, target = first * dealt / size;
    int64_t pass = 0, next = first * dealt % size;
    if (dealt && count) {
        /* Trades stay within a pass's first hand. Unless they can reach its last one, the pass
         * before is all that matters; else go back to a pass that began with a fresh hand. */
        pass = size >= 2 * dealt ? target - (target > 0) : target - target % dealt;
        for (int64_t i = 0; i < size; i++) held[i] = -1;
        reshuffle(key, pass, size, dealt, 0, cards, held);
        while (pass < target) {
            pass++;
            reshuffle(key, pass, size, dealt, pass * size % dealt, cards, held);
        }
    }
    for (int64_t turn = 0; turn < count; turn++) {
        for (int64_t i = 0; i < hand - dealt; i++) *out++ = i % size;
        for (int64_t i = 0; i < dealt; i++) {
            if (next == size) {
                reshuffle(key, ++pass, size, dealt, i, cards, held);
                next = 0;
            }
            *out++ = cards[next++];
        }
    }
}
