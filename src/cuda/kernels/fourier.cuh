// The Fourier transform, in Stockham's form of Cooley and Tukey's method. A launch does one large
// radix of it, and a block does that in shared memory, by small radices. A length with a large
// prime factor takes Bluestein's convolution.
#pragma once

#include "rows.cuh"

struct alignas(16) Complex {
  f64 re, im;

  INLINE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  INLINE Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  INLINE Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  INLINE Complex conjugate() const { return {re, -im}; }
};

/// exp(-2 pi i k / n). Quarter turns are exact.
INLINE Complex root_of_unity(i64 k, i64 n) {
  Complex z;
  sincospi(-2.0 * k / n, &z.im, &z.re);
  return z;
}

/// One launch, over `rows` of `length`. Null stands for the operand or the result.
struct FourierPass {
  i64 rows, length;
  const Complex* from;
  Complex* to;
  /// All `length` roots of unity.
  Complex* roots;
  /// This launch's radix, and the product of those before it.
  i64 radix, done;
  /// Its factors, followed by zeros.
  u8 factors[16];
};

// The inverse is the conjugate of the conjugate's transform.
template <class P, class Arguments>
INLINE Complex read_signal(const Arguments& a, i64 row, i64 k) {
  const Complex z = {P::signal(a, row, k, 0), P::parts(a) == 2 ? P::signal(a, row, k, 1) : 0};
  return P::kInverse ? z.conjugate() : z;
}

// Adding 0 leaves no negative zero, which would give a phase of pi to silence.
template <class P, class Arguments>
INLINE void write_spectrum(const Arguments& a, i64 at, Complex z) {
  reinterpret_cast<Complex*>(P::result(a))[at] = (P::kInverse ? z.conjugate() : z) + Complex{};
}

template <class P, class Arguments>
INLINE void make_roots(const Arguments& a, const FourierPass& pass) {
  const i64 k = thread_in_grid();
  await_previous_kernel(a);
  if (k < pass.length) pass.roots[k] = root_of_unity(k, pass.length);
}

/// Division of numbers up to a few thousand, which f32 does exactly.
struct SmallDivisor {
  int value;
  f32 inverse;

  INLINE SmallDivisor(int value) : value(value), inverse(1.0f / value) {}
  INLINE int quotient(int x) const { return int((x + 0.5f) * inverse); }
  INLINE int remainder(int x) const { return x - quotient(x) * value; }
};

/// One small radix of the `count` transforms of `length` that lie interleaved in `x`. A thread
/// works out its results before any is stored. Root k of `length` is `roots[k * root_step]`.
template <class P>
struct Stage {
  static constexpr int kOwn = P::kTile / P::kThreads;
  Complex* x;
  SmallDivisor count, done;
  int length, radix;
  const Complex* roots;
  i64 root_step;

  INLINE void by_four() const {
    const int apart = length / 4 * count.value;
    const i64 step = root_step * (length / (4 * done.value));
    Complex y[kOwn / 4][4];
#pragma unroll
    for (int own = 0; own < kOwn / 4; ++own) {
      const int i = own * P::kThreads + threadIdx.x;
      if (i >= apart) break;
      const Complex w = roots[done.remainder(count.quotient(i)) * step], square = w * w;
      const Complex second = x[i + apart] * w, third = x[i + 2 * apart] * square;
      const Complex fourth = x[i + 3 * apart] * (square * w), gap = second - fourth;
      const Complex turned = {gap.im, -gap.re};
      y[own][0] = (x[i] + third) + (second + fourth);
      y[own][1] = (x[i] - third) + turned;
      y[own][2] = (x[i] + third) - (second + fourth);
      y[own][3] = (x[i] - third) - turned;
    }
    __syncthreads();
    const SmallDivisor span = done.value * count.value;
#pragma unroll
    for (int own = 0; own < kOwn / 4; ++own) {
      const int i = own * P::kThreads + threadIdx.x;
      if (i >= apart) break;
#pragma unroll
      for (int k = 0; k < 4; ++k) x[i + (3 * span.quotient(i) + k) * span.value] = y[own][k];
    }
  }

  INLINE void by_any() const {
    const int apart = length / radix * count.value, total = length * count.value;
    const SmallDivisor period = radix * done.value, span = done.value * count.value;
    const i64 step = root_step * (length / period.value);
    Complex y[kOwn];
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      const int i = own * P::kThreads + threadIdx.x, place = count.quotient(i);
      if (i >= total) break;
      const Complex* terms = x + period.quotient(place) * span.value + span.remainder(i);
      const Complex w = roots[period.remainder(place) * step];
      // Horner's rule.
      y[own] = terms[(radix - 1) * apart];
      for (int j = radix - 2; j >= 0; --j) y[own] = y[own] * w + terms[j * apart];
    }
    __syncthreads();
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      const int i = own * P::kThreads + threadIdx.x;
      if (i < total) x[i] = y[own];
    }
  }
};

/// Each row is `length / radix` transforms of `radix` elements. A block takes as many as it holds.
template <class P, class Arguments, class Index = typename P::Index>
INLINE void transform_tile(const Arguments& a, const FourierPass& pass) {
  __shared__ Complex x[P::kTile];
  const SmallDivisor radix = pass.radix;
  const u32 per_row = pass.length / pass.radix, done = pass.done;
  const i64 first = i64(blockIdx.x) * (P::kTile / radix.value);
  const SmallDivisor count = lesser<i64>(P::kTile / radix.value, pass.rows * per_row - first);
  const i64 first_row = first / per_row;
  const u32 first_column = first % per_row, total = radix.value * count.value;
  const u32 twiddle_step = per_row / done;
  // Neighbouring threads take neighbours in memory: of one transform if it is whole there.
  const auto for_each_element = [&](bool is_whole, auto visit) {
#pragma unroll
    for (int own = 0; own < P::kTile / P::kThreads; ++own) {
      const int i = own * P::kThreads + threadIdx.x;
      if (i >= total) break;
      const int which = is_whole ? radix.quotient(i) : count.remainder(i);
      const int k = is_whole ? radix.remainder(i) : count.quotient(i);
      const u32 rows_on = per_row == 1 ? which : (first_column + which) / per_row;
      visit(x[k * count.value + which], first_row + rows_on,
            first_column + which - rows_on * per_row, k);
    }
  };
  await_previous_kernel(a);
  for_each_element(per_row == 1, [&](Complex& z, i64 row, u32 column, int k) {
    const i64 at = column + i64(k) * per_row;
    z = pass.from != nullptr ? pass.from[row * pass.length + at] : read_signal<P>(a, row, at);
    if (done > 1) z = z * pass.roots[i64(column % done) * k * twiddle_step];
  });
  __syncthreads();
  for (int i = 0, inner = 1; pass.factors[i] != 0; inner *= pass.factors[i++]) {
    const Stage<P> stage = {x, count, inner, radix.value, pass.factors[i], pass.roots, per_row};
    stage.radix == 4 ? stage.by_four() : stage.by_any();
    __syncthreads();
  }
  for_each_element(done == 1, [&](const Complex& z, i64 row, u32 column, int k) {
    const u32 within = done == 1 ? 0 : column % done;
    const i64 at = row * pass.length + i64(column - within) * radix.value + within + i64(k) * done;
    if (pass.to != nullptr)
      pass.to[at] = z;
    else
      write_spectrum<P>(a, at, z);
  });
}

// Bluestein: j k = (j^2 + k^2 - (k - j)^2) / 2 makes the transform a convolution with a chirp,
// which may be done at any length from 2 n - 1. The chirp itself is a further, last row.

INLINE Complex chirp(i64 k, i64 n) { return root_of_unity(k * k % (2 * n), 2 * n); }

template <class P, class Arguments>
INLINE void spread_chirped(const Arguments& a, const FourierPass& pass) {
  const i64 at = thread_in_grid(), row = at / pass.length, k = at % pass.length, n = P::length(a);
  const i64 lag = lesser(k, pass.length - k);
  await_previous_kernel(a);
  if (row < pass.rows - 1) {
    pass.to[at] = k < n ? read_signal<P>(a, row, k) * chirp(k, n) : Complex{};
  } else if (row < pass.rows) {
    pass.to[at] = lag < n ? chirp(lag, n).conjugate() * Complex{1.0 / pass.length} : Complex{};
  }
}

template <class P, class Arguments>
INLINE void filter_chirped(const Arguments& a, const FourierPass& pass) {
  const i64 at = thread_in_grid(), filter = pass.rows * pass.length;
  await_previous_kernel(a);
  if (at < filter) pass.to[at] = (pass.to[at] * pass.to[filter + at % pass.length]).conjugate();
}

template <class P, class Arguments>
INLINE void gather_chirped(const Arguments& a, const FourierPass& pass) {
  const i64 at = thread_in_grid(), n = P::length(a), row = at / n, k = at % n;
  await_previous_kernel(a);
  if (row < pass.rows)
    write_spectrum<P>(a, at, pass.from[row * pass.length + k].conjugate() * chirp(k, n));
}
