// How the integer-dot contract quantises a block of activations. Include this after elementary.inc.

/// What one code is worth, given the largest `magnitude_of` in the block.
inline Real activation_step(const Word& top) {
  const Real step = select(less(top, word_of(0x1p-100F)), Real(0.0F), as_real(top) * (1.0F / 127));
  return select(less(top, infinity_word), step, not_a_number());
}

/// Whether the block's codes can be other than 0.
inline Truth has_codes(const Real& step) { return both(less(0, magnitude_of(step)), is_finite(step)); }

/// The code plus integer_rounder, whose low byte is the code. `inverse` is the reciprocal of a step that has codes.
inline Real biased_activation_code(const Real& x, const Real& inverse) { return fma(x, inverse, integer_rounder); }

/// From -127 to 127.
inline Word activation_code(const Real& x, const Real& step) {
  const Real biased = biased_activation_code(x, reciprocal(step));
  return select(has_codes(step), magnitude_of(biased) - word_of(integer_rounder), Word(0));
}
