// From the sums of the pieces of K to the output.

void add_sums(const float* addend, float* sums, int count) {
  for (int i = 0; i < count; i += lanes)
    hn::Store(hn::Load(f32s, sums + i) + hn::Load(f32s, addend + i), f32s, sums + i);
}

// An element of c is read before the same element of out is written, and never again, so the two may be one.
void finish(Rows sums, const Epilogue& epilogue) {
  with_dtype(epilogue.out.dtype, [sums, step = epilogue](auto dtype) HWY_ATTR {
    const Block& out = step.out;
    const VectorReals reals{step.flushing};
    for (int row = 0; row < out.rows; ++row) {
      int col = 0;
      // The usual case, free of tests for each vector.
      if (!step.bias && !step.c && out.col_stride == 1) {
        const float* from = sums.row(row);
        Element<dtype()>* to = element_at<dtype()>(out, row, 0);
        for (const int whole = out.cols - out.cols % lanes; col < whole; col += lanes) {
          const Floats value = reals.multiply(hn::Load(f32s, from + col), splat(step.alpha));
          store<dtype()>(reals.add(value, hn::Zero(f32s)), to + col);
        }
      }
      for (; col < out.cols; col += lanes) {
        Floats value = reals.multiply(hn::Load(f32s, sums.row(row) + col), splat(step.alpha));
        if (step.bias) value = reals.add(value, load_from(*step.bias, row, col));
        if (step.c) value = reals.fma(splat(step.beta), load_from(*step.c, row, col), value);
        value = reals.add(value, hn::Zero(f32s));
        store<dtype()>(value, element_at<dtype()>(out, row, col), out.col_stride, out.cols - col);
      }
    }
  });
}
