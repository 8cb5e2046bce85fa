// Matrix products and convolutions for sm_80 and later: out[m, n] = epilogue(sum of A[m, k] * B[n,
// k]).
//
// All threads copy 16-byte runs into a ring of shared-memory stages, from addresses that the
// problem generates, so a convolution of any rank is just another A. Warps then multiply with
// mma.sync, or with plain f32 arithmetic where TF32 is not allowed.
#pragma once

#include "fragments.cuh"
#include "shared_memory.cuh"

template <class P, class Arguments>
class MmaGemm {
  using Index = typename P::Index;
  using T = typename P::Operand;
  using Sum = typename P::Sum;
  static constexpr int kThreads = 32 * P::kWarpsDown * P::kWarpsAcross;
  static constexpr int kRowBlocks = P::kTileRows / P::kWarpsDown / 16,
                       kFragments = P::kTileColumns / P::kWarpsAcross / 8;
  static constexpr int kLanes = 16 / sizeof(T), kChunks = P::kRowBytes / 16,
                       kDepth = kLanes * kChunks;
  using Layout = MmaGemmLayout<int>;
  static constexpr int kStageBytes =
      Layout{P::kTileRows, P::kTileColumns, P::kRowBytes, P::kStages}.stage_bytes;

 public:
  INLINE MmaGemm(const Arguments& arguments, const u8* shared)
      : a(arguments),
        base_((shared_address(shared) + Layout::kAlignment - 1) & ~(Layout::kAlignment - 1u)) {
    const u32 column_tiles = (P::group_columns(a) - 1) / P::kTileColumns + 1;
    const u32 row_tiles = (P::rows(a) - 1) / P::kTileRows + 1;
    const u32 block = a.backwards ? a.blocks - 1 - blockIdx.x : blockIdx.x;
    const u32 across = block % (column_tiles * P::kGroups),
              down = block / (column_tiles * P::kGroups);
    group_ = across / column_tiles;
    n_ = group_ * P::group_columns(a) + across % column_tiles * P::kTileColumns;
    m_ = Index(down % row_tiles) * P::kTileRows;
    batch_ = down / row_tiles;
  }

  INLINE void run() {
    const int k_iterations = (P::depth(a) + kDepth - 1) / kDepth;
    await_previous_kernel(a);
#pragma unroll
    for (int iteration = 0; iteration < P::kStages - 1; ++iteration)
      copy_iteration(iteration, k_iterations);
#pragma unroll 1
    for (int iteration = 0; iteration < k_iterations; ++iteration) {
      await_copies<P::kStages - 2>();
      __syncthreads();
      copy_iteration(iteration + P::kStages - 1, k_iterations);
      if constexpr (P::kExact) {
        multiply_exactly(base_ + iteration % P::kStages * kStageBytes);
      } else {
        multiply(base_ + iteration % P::kStages * kStageBytes);
      }
    }
    finish();
  }

 private:
  static INLINE int lane() { return threadIdx.x % 32; }
  static INLINE int own_row() { return threadIdx.x / 32 / P::kWarpsAcross * 16 * kRowBlocks; }
  static INLINE int own_column() { return threadIdx.x / 32 % P::kWarpsAcross * 8 * kFragments; }
  INLINE Index group_end() const { return (group_ + 1) * P::group_columns(a); }

  /// Swizzled, so that the same chunk of 8 neighbouring rows lies in 8 different banks.
  static INLINE u32 place(u32 row, u32 chunk) {
    return row * P::kRowBytes + (chunk ^ row * kChunks / 8 % kChunks) * 16;
  }

  INLINE void copy_iteration(int iteration, int k_iterations) const {
    if (iteration < k_iterations) {
      const u32 stage = base_ + iteration % P::kStages * kStageBytes, chunk = threadIdx.x % kChunks;
      const bool in_depth = iteration * kDepth + Index(chunk * kLanes) < P::depth(a);
      const Index run = in_depth ? iteration * kChunks + chunk : 0;
#pragma unroll
      for (int first = 0; first < P::kTileRows; first += kThreads / kChunks) {
        const int row = first + threadIdx.x / kChunks;
        const Index m = lesser(m_ + row, P::rows(a) - 1);
        const bool valid = in_depth && P::has_left(a, batch_, m, run, group_);
        copy_async(stage + place(row, chunk),
                   valid ? P::left(a, batch_, m, run, group_) : P::right(a, 0, 0, 0), valid);
      }
#pragma unroll
      for (int first = 0; first < P::kTileColumns; first += kThreads / kChunks) {
        const int row = first + threadIdx.x / kChunks;
        copy_async(stage + place(P::kTileRows + row, chunk),
                   P::right(a, batch_, lesser(n_ + row, group_end() - 1), run), in_depth);
      }
    }
    commit_copies();
  }

  static INLINE void load_operands(u32 (&to)[4], u32 from) {
    load_matrices(to, from);
    round_operand<T>(to);
  }

  INLINE void multiply(u32 stage) {
#pragma unroll
    for (int k = 0; k < kChunks / 2; ++k) {
      u32 left[kRowBlocks][4];
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        load_operands(left[block],
                      stage + place(own_row() + 16 * block + lane() % 16, 2 * k + lane() / 16));
      }
#pragma unroll
      for (int pair = 0; pair < kFragments / 2; ++pair) {
        u32 right[4];
        load_operands(right, stage + place(P::kTileRows + own_column() + 16 * pair +
                                               lane() / 16 * 8 + lane() % 8,
                                           2 * k + lane() / 8 % 2));
#pragma unroll
        for (int block = 0; block < kRowBlocks; ++block) {
          mma<T>(sums_[block][2 * pair], left[block], right[0], right[1]);
          mma<T>(sums_[block][2 * pair + 1], left[block], right[2], right[3]);
        }
      }
    }
  }

  // The sums lie as mma.sync leaves them, so the epilogue is the same.
  INLINE void multiply_exactly(u32 stage) {
#pragma unroll 2
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      f32 left[2 * kRowBlocks][4];
#pragma unroll
      for (int row = 0; row < 2 * kRowBlocks; ++row)
        load_shared(left[row], stage + place(own_row() + 8 * row + lane() / 4, chunk));
#pragma unroll
      for (int column = 0; column < 2 * kFragments; ++column) {
        const int n = own_column() + column / 2 * 8 + lane() % 4 * 2 + column % 2;
        f32 right[4];
        load_shared(right, stage + place(P::kTileRows + n, chunk));
#pragma unroll
        for (int i = 0; i < 8 * kRowBlocks; ++i) {
          const int k = i / (2 * kRowBlocks), row = i % (2 * kRowBlocks);
          sums_[row / 2][column / 2][row % 2 * 2 + column % 2] += left[row][k] * right[k];
        }
      }
    }
  }

  INLINE void finish() const {
    const Index last_run = (P::columns(a) - 1) / 8 * 8;
#pragma unroll
    for (int run = 0; run < kFragments / 4; ++run) {
      const Index n = n_ + own_column() + 32 * run + lane() % 4 * 8;
      const auto m_of = [&](int row) { return m_ + own_row() + 8 * row + lane() / 4; };
      const auto columns = P::fetch_columns(a, lesser(n, last_run));
      typename P::Rows fetched[2 * kRowBlocks];
      OverflowCheck<2 * kRowBlocks * P::kChecked> check;
#pragma unroll
      for (int row = 0; row < 2 * kRowBlocks; ++row) {
        fetched[row] =
            P::fetch_rows(a, batch_, lesser(m_of(row), P::rows(a) - 1), lesser(n, last_run));
      }
#pragma unroll
      for (int row = 0; row < 2 * kRowBlocks; ++row) {
        Sum values[8];
#pragma unroll
        for (int i = 0; i < 8; ++i)
          values[i] = sums_[row / 2][4 * run + i / 2][row % 2 * 2 + i % 2];
        gather_run(values);
        const bool inside = m_of(row) < P::rows(a) && n < group_end();
        P::finish(a, batch_, m_of(row), n, values, columns, fetched[row], inside, check);
      }
      check.report(a);
    }
  }

  const Arguments& a;
  u32 base_;
  Index batch_, group_, m_, n_;
  Sum sums_[kRowBlocks][kFragments][4] = {};
};
