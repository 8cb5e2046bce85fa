// RNN, GRU and LSTM. A turn multiplies every direction's state by its weights, and applies the
// cells. The state itself lies where the result wants its last value. The products read a copy of
// it, padded with zeros, which turns write to two buffers by turns.
//
// A GRU that resets first takes two turns a step, and multiplies the reset state in the second.
#pragma once

#include "rows.cuh"

namespace activation {

#define ACTIVATION(name, value)         \
  template <class T>                    \
  INLINE T name(T x, T alpha, T beta) { \
    return value;                       \
  }
ACTIVATION(sigmoid, fn::sigmoid(x))
ACTIVATION(tanh, ::tanh(x))
ACTIVATION(relu, fn::max(x, T(0)))
ACTIVATION(softsign, x / (fn::abs(x) + 1))
ACTIVATION(softplus, fn::max(x, T(0)) + ::log1p(::exp(-fn::abs(x))))
ACTIVATION(leakyrelu, x < 0 ? x * alpha : x)
ACTIVATION(thresholdedrelu, x > alpha ? x : 0)
ACTIVATION(elu, x < 0 ? ::expm1(x) * alpha : x)
ACTIVATION(hardsigmoid, fn::min(fn::max(x* alpha + beta, T(0)), T(1)))
ACTIVATION(affine, x* alpha + beta)
ACTIVATION(scaledtanh, ::tanh(x* beta) * alpha)
#undef ACTIVATION

}  // namespace activation

struct RecurrencePass {
  /// The turns of this launch.
  i64 first, end;
  /// Into how many shares the batch is dealt.
  i64 shares;
  /// [2, directions, P::padded_batch, P::pitch].
  void* copies;
  /// A GRU's update gates, from one turn to the next.
  void* updates;
};

/// The copy of a sequence's state that `turn` reads.
template <class P, class Arguments, class Index = typename P::Index>
INLINE auto* state_copy(const Arguments& a, const RecurrencePass& pass, i64 turn, int direction,
                        i64 sequence) {
  const i64 plane = (turn & 1) * P::kDirections + direction;
  return global<typename P::Operand>(pass.copies) +
         (plane * P::padded_batch(a) + sequence) * P::pitch(a);
}

template <class P, class Arguments>
INLINE void begin_recurrence(const Arguments& a, const RecurrencePass& pass) {
  const i64 thread = thread_in_grid(), row = thread / P::pitch(a), unit = thread % P::pitch(a);
  const i64 sequence = row / P::kDirections;
  const int direction = row % P::kDirections;
  await_previous_kernel(a);
  if (sequence >= P::padded_batch(a)) return;
  typename P::Number h = 0;
  if (sequence < P::batch(a) && unit < P::hidden(a)) {
    h = *P::result(a, P::steps(a), sequence, direction, unit) =
        P::first_output(a, sequence, direction, unit);
    if constexpr (P::kGates == 4) {
      *P::result(a, P::steps(a) + 1, sequence, direction, unit) =
          P::first_memory(a, sequence, direction, unit);
    }
  }
  for (int turn = 0; turn < 2; ++turn)
    store<1>(state_copy<P>(a, pass, turn, direction, sequence) + unit, {h});
}

/// One hidden unit of one sequence, in one turn. It fetches all but the products ahead of them.
template <class P, class Arguments>
struct Cell {
  using T = typename P::Number;
  using Index = typename P::Index;
  Index turn, time, sequence, unit;
  int direction;
  bool exists, has_ended;
  T projected[P::kGates], bias[P::kGates], h, memory;

  INLINE T* state(const Arguments& a, int which) const {
    return P::result(a, P::steps(a) + which, sequence, direction, unit);
  }

  INLINE void fetch(const Arguments& a, Index at_turn, int in_direction, Index of_sequence,
                    Index of_unit, bool wanted) {
    turn = at_turn, direction = in_direction, sequence = of_sequence, unit = of_unit;
    exists = wanted && sequence < P::batch(a) && unit < P::hidden(a);
    if (!exists) return;
    time = turn / P::kTurnsPerStep;
    if (P::kReverses && direction == P::kDirections - 1) time = P::steps(a) - 1 - time;
    has_ended = time >= P::length(a, sequence);
#pragma unroll
    for (int gate = 0; gate < P::kGates; ++gate) {
      projected[gate] = P::projected(a, time, sequence, direction, gate * P::hidden(a) + unit);
      bias[gate] = P::bias(a, direction, gate * P::hidden(a) + unit);
    }
    h = *state(a, 0);
    if (P::kGates == 4) memory = *state(a, 1);
  }

  INLINE T activate(int function, T x) const {
    return P::activation(direction, function, P::clipped(x));
  }

  INLINE T lstm(const Arguments& a, const T* mixed) const {
    const auto gate = [&](int k, T seen) {
      T sum = projected[k] + mixed[k];
      if constexpr (P::kHasPeepholes)
        sum += P::peephole(a, direction, k * P::hidden(a) + unit) * seen;
      return activate(0, sum);
    };
    const T admitted = gate(0, memory);
    const T next = (P::kCouplesGates ? 1 - admitted : gate(2, memory)) * memory +
                   admitted * activate(1, projected[3] + mixed[3]);
    if (!has_ended) *state(a, 1) = next;
    return gate(1, next) * P::activation(direction, 2, next);
  }

  INLINE void finish(const Arguments& a, const RecurrencePass& pass, T (&mixed)[P::kGates]) const {
#pragma unroll
    for (int gate = 0; gate < P::kGates; ++gate) mixed[gate] += bias[gate];
    auto* const copy = state_copy<P>(a, pass, turn + 1, direction, sequence) + unit;
    T next;
    if constexpr (P::kGates == 4) {
      next = lstm(a, mixed);
    } else if constexpr (P::kGates == 3) {
      T update = activate(0, projected[0] + mixed[0]);
      const T reset = activate(0, projected[1] + mixed[1]);
      if constexpr (P::kTurnsPerStep == 2) {
        T& saved = global<T>(pass.updates)[state(a, 0) - P::result(a, P::steps(a), 0, 0, 0)];
        if (turn % 2 == 0) {
          saved = update;
          return store<1>(copy, {reset * h});
        }
        update = saved;
      } else {
        mixed[2] *= reset;
      }
      next = (1 - update) * activate(1, projected[2] + mixed[2]) + update * h;
    } else {
      next = activate(0, projected[0] + mixed[0]);
    }
    store<1>(copy, {has_ended ? h : next});
    if (!has_ended) *state(a, 0) = next;
    *P::result(a, time, sequence, direction, unit) = has_ended ? 0 : next;
  }
};

/// One turn without tensor cores. A warp takes one unit of P::kSequences sequences.
template <class P, class Arguments, class Index = typename P::Index>
INLINE void plain_turn(const Arguments& a, const RecurrencePass& pass) {
  using T = typename P::Number;
  const int lane = threadIdx.x % 32;
  const Index warp = thread_in_grid() / 32, hidden = P::hidden(a), unit = warp % hidden;
  const int direction = warp / hidden % P::kDirections;
  const Index first = warp / hidden / P::kDirections * P::kSequences;
  await_previous_kernel(a);
  if (first >= P::batch(a)) return;
  Cell<P, Arguments> cell;
  cell.fetch(a, pass.first, direction, first + lane, unit, lane < P::kSequences);
  const auto* states = state_copy<P>(a, pass, pass.first, direction, first);
  T sums[P::kSequences][P::kGates] = {};
#pragma unroll 4
  for (Index k = lane; k < hidden; k += 32) {
#pragma unroll
    for (int gate = 0; gate < P::kGates; ++gate) {
      const T weight = load<1>(P::weights(a, direction, gate * hidden + unit, k))[0];
#pragma unroll
      for (int i = 0; i < P::kSequences; ++i)
        sums[i][gate] += weight * load<1>(states + i * P::pitch(a) + k)[0];
    }
  }
  T own[P::kGates];
#pragma unroll
  for (int i = 0; i < P::kSequences; ++i) {
#pragma unroll
    for (int gate = 0; gate < P::kGates; ++gate) {
      const T sum = reduce_row<32, 1, true, 0>(sums[i][gate], [](T x, T y) { return x + y; });
      if (lane == i) own[gate] = sum;
    }
  }
  if (cell.exists) cell.finish(a, pass, own);
}
