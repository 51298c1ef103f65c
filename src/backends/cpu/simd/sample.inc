// `sample`, without sorting: top-k and top-p each come down to a least rank, which a selection finds.

// Below every logit's rank. It fills the last vector of a list.
constexpr std::int32_t no_rank = std::numeric_limits<std::int32_t>::min();

struct Logits {
  std::int32_t* ranks;
  std::int32_t* masses;
  int count;

  [[nodiscard]] Logits part(Chunk chunk) const { return {ranks + chunk.first, masses + chunk.first, chunk.count}; }
  void pad() const { hn::StoreU(hn::Set(i32s, no_rank), i32s, ranks + count); }
};

// The mass of the logits from rank `least` up, or how many they are.
HWY_NOINLINE std::int64_t weight_from(Logits logits, std::int32_t least, bool counting) {
  // In halves, a chunk's masses fit 32 bits.
  constexpr int half = mass_bits / 2;
  std::int64_t total = 0;
  for (int first = 0; first < logits.count; first += row_chunk) {
    Word low = 0, high = 0;
    for (int i = first; i < std::min(logits.count, first + row_chunk); i += lanes) {
      const Word weight = counting ? Word(1) : Word(hn::LoadU(i32s, logits.masses + i));
      const Word kept = select(less(hn::LoadU(i32s, logits.ranks + i), least), Word(0), weight);
      low = low + (kept & ((1 << half) - 1));
      high = high + (kept >> half);
    }
    total += Word(hn::SumOfLanes(i32s, low.values)).first() +
             (std::int64_t{Word(hn::SumOfLanes(i32s, high.values)).first()} << half);
  }
  return total;
}

// Copies the logits with ranks from `least` to `greatest`. `to` may be `from`.
HWY_NOINLINE Logits between(Logits from, std::int32_t least, std::int32_t greatest, Logits to) {
  to.count = 0;
  for (int i = 0; i < from.count; i += lanes) {
    const Ints ranks = hn::LoadU(i32s, from.ranks + i);
    const Ints masses = hn::LoadU(i32s, from.masses + i);
    const Truth kept = both(less(least - 1, ranks), less(ranks, greatest + 1));
    // A compressing store would be many times slower on some processors.
    hn::StoreU(hn::Compress(ranks, kept), i32s, to.ranks + to.count);
    hn::StoreU(hn::Compress(masses, kept), i32s, to.masses + to.count);
    to.count += static_cast<int>(hn::CountTrue(i32s, kept));
  }
  to.pad();
  return to;
}

// The greatest rank, up to `top`, from which the weight is `wanted` or more. That must hold for `least`.
std::int32_t threshold(Logits logits, std::int32_t least, std::int32_t top, float wanted, bool counting, Logits spare) {
  std::int64_t above = 0;
  for (int step = 1; least < top; ++step) {
    // A logit as the pivot soon leaves few. Bisecting now and then bounds the steps, whatever the logits' order.
    const std::int32_t guess =
        step % 3 == 0 || logits.count == 0 ? std::midpoint(least, top) : logits.ranks[logits.count / 2];
    const std::int32_t pivot = std::clamp(guess, least + 1, top);
    const std::int64_t weight = above + weight_from(logits, pivot, counting);
    if (static_cast<float>(weight) >= wanted) {
      least = pivot;
    } else {
      top = pivot - 1;
      above = weight;
    }
    logits = between(logits, least, top, spare);
  }
  return least;
}

HWY_FLATTEN void weigh(const Row& row, Real top, Real temperature, Logits logits) {
  const Real inverse = reciprocal_of_moderate(temperature);
  row.for_each_chunk([&](Chunk chunk) HWY_ATTR {
    Buffer buffer;
    const float* x = row.line(RowSlot::x).read(chunk, buffer);
    const Logits to = logits.part(chunk);
    for (int i = 0; i < to.count; i += lanes) {
      const Real logit = sampled_logit(at(x, i));
      hn::StoreU(rank_of(logit).values, i32s, to.ranks + i);
      hn::StoreU(mass_of(logit, top, inverse).values, i32s, to.masses + i);
    }
  });
  logits.pad();
}

int draw(const Row& row, Real top, Real temperature) {
  const int pitch = round_up(row.cols, depth_step) + depth_step;
  auto* memory = thread_scratch<std::int32_t>(Scratch::task, std::size_t{4} * pitch);
  const Logits logits{memory, memory + pitch, row.cols};
  const Logits spare{memory + 2 * pitch, memory + 3 * pitch, 0};
  weigh(row, top, temperature, logits);

  const std::int32_t top_rank = rank_of(top).first();
  std::int32_t least = rank_of(minus_infinity()).first();
  const auto share_of_total = [&](Real share) HWY_ATTR {
    return (share * static_cast<float>(weight_from(logits, least, false))).first();
  };
  const std::int64_t top_k = row.integer(RowSlot::top_ks, static_cast<int>(row.call.settings[RowSetting::top_k]));
  if (top_k > 0 && top_k < row.cols) least = threshold(logits, least, top_rank, static_cast<float>(top_k), true, spare);
  const Real top_p = row.real(RowSlot::top_ps, row.call.real(RowSetting::top_p));
  if (holds(filters(top_p))) least = threshold(logits, least, top_rank, share_of_total(top_p), false, spare);

  const auto words = [&](RowSlot slot) HWY_ATTR {
    const std::int64_t value = row.integer(slot);
    return scalar::WordPair{static_cast<std::int32_t>(value), static_cast<std::int32_t>(value >> 32)};
  };
  const float drawn = share_of_total(scalar::uniform_draw(words(RowSlot::seeds), words(RowSlot::positions)).value);
  std::int64_t sum = 0;
  int token = 0;
  for (; token + row_chunk < row.cols; token += row_chunk) {
    const std::int64_t further = sum + weight_from(logits.part({token, row_chunk}), least, false);
    if (static_cast<float>(further) > drawn) break;
    sum = further;
  }
  // `drawn` is below the total, so some token passes it.
  for (;; ++token) {
    sum += logits.ranks[token] < least ? 0 : logits.masses[token];
    if (static_cast<float>(sum) > drawn) return token;
  }
}

int choose_token(const Row& row) {
  std::array<std::int32_t, max_vocabulary / row_chunk> tops;
  row.for_each_chunk([&](Chunk chunk) HWY_ATTR {
    Buffer buffer;
    tops[chunk.index()] =
        rank_of(sampled_logit(chunk_top(row.line(RowSlot::x).read(chunk, buffer), chunk.count))).first();
  });
  const std::int32_t* best = std::max_element(tops.data(), tops.data() + row.chunks());
  const Real temperature = row.real(RowSlot::temperatures, row.call.real(RowSetting::temperature));
  if (holds(draws(temperature, logit_of(*best)))) return draw(row, logit_of(*best), temperature);

  const Chunk chunk = row.chunk(static_cast<int>(best - tops.data()));
  Buffer buffer;
  const float* x = row.line(RowSlot::x).read(chunk, buffer);
  for (int i = 0;; i += lanes) {
    const std::intptr_t lane =
        hn::FindFirstTrue(i32s, hn::Eq(rank_of(sampled_logit(at(x, i))).values, Word(*best).values));
    if (lane >= 0) return chunk.first + i + static_cast<int>(lane);
  }
}
