// What `sample` computes for one logit or one row. Include this after row_formulas.inc.

/// A NaN counts as minus infinity, and the zeros and subnormals as +0.
inline Real sampled_logit(const Real& x) { return select(is_nan(x), minus_infinity(), finished(x)); }

/// Ranks are ordered as their logits are. This is its own inverse.
inline Word flipped_if_negative(const Word& word) { return select(less(word, 0), word ^ 0x7FFFFFFF, word); }
inline Word rank_of(const Real& logit) { return flipped_if_negative(as_bits(logit)); }
inline Real logit_of(const Word& rank) { return as_real(flipped_if_negative(rank)); }

/// Whether a row with this temperature and largest logit draws its token. Otherwise it takes the first largest.
inline Truth draws(const Real& temperature, const Real& top) {
  return both(both(is_beyond(temperature, 0x1p-100F), less(as_bits(temperature), word_of(0x1p100F))), is_finite(top));
}

/// Whether top-p leaves anything out.
inline Truth filters(const Real& top_p) {
  return both(less(as_bits(top_p), word_of(1)), less(magnitude_of(top_p), infinity_word + 1));
}

inline constexpr int mass_bits = 28;

/// The nearest integer to 2^28 e^((logit - top) / temperature), in a row that draws. Integers add up in any order.
inline Word mass_of(const Real& logit, const Real& top, const Real& inverse_temperature) {
  const Real share = exp_without_overflow((logit - top) * inverse_temperature);
  const Real high = fma(share, 0x1p6F, integer_rounder);
  const Real low = fma(fma(share, 0x1p6F, integer_rounder - high), 0x1p22F, integer_rounder);
  return ((as_bits(high) & 0x7F) << (mass_bits - 6)) + ((as_bits(low) & 0x7FFFFF) - 0x400000);
}

/// In halves, since the overflow of a signed sum is undefined in the kernels' languages.
inline Word wrapping_sum(const Word& a, const Word& b) {
  const Word low = (a & 0xFFFF) + (b & 0xFFFF);
  return (((a >> 16) + (b >> 16) + (low >> 16)) << 16) | (low & 0xFFFF);
}

struct WordPair {
  Word low, high;
};

/// Threefry-2x32 with 20 rounds.
inline WordPair threefry(const WordPair& key, const WordPair& counter) {
  const Word keys[3] = {key.low, key.high, key.low ^ key.high ^ 0x1BD11BDA};
  constexpr int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  WordPair state{wrapping_sum(counter.low, key.low), wrapping_sum(counter.high, key.high)};
  for (int round = 0; round < 20; ++round) {
    const int rotation = rotations[round % 8];
    state.low = wrapping_sum(state.low, state.high);
    state.high = ((state.high << rotation) | (state.high >> (32 - rotation))) ^ state.low;
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    state.low = wrapping_sum(state.low, keys[injection % 3]);
    state.high = wrapping_sum(wrapping_sum(state.high, keys[(injection + 1) % 3]), injection);
  }
  return state;
}

/// A multiple of 2^-24 below 1.
inline Real uniform_draw(const WordPair& seed, const WordPair& position) {
  return to_real(threefry(seed, position).low >> 8) * 0x1p-24F;
}
