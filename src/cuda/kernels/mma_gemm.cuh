// Matrix products and convolutions on any GPU: out[m, n] = epilogue(sum of A[m, k] * B[n, k]).
//
// All threads copy 16-byte runs into a ring of shared-memory stages. Warps multiply with mma.sync,
// a step of 32 bytes at a time, and load the next step's fragments meanwhile. For a type that has
// no such instruction, each lane makes the same sums with plain arithmetic. In a small problem,
// warps split each stage's depth, and add their sums at the end.
//
// B's rows are permuted on the way in, such that each lane ends up with 8 neighbouring columns.
#pragma once

#include "mma_left.cuh"
#include "ragged_run.cuh"
#include "shared_memory.cuh"

template <class P, class Arguments>
class MmaGemm {
  using Index = typename P::Index;
  using T = typename P::Operand;
  using Sum = typename P::Sum;
  static constexpr int kTileWarps = P::kWarpsDown * P::kWarpsAcross;
  static constexpr int kThreads = 32 * kTileWarps * P::kWarpsDeep;
  static constexpr MmaGemmLayout<int> kLayout{P::kTileRows, P::kTileColumns, P::kRowBytes,
                                              P::kStages, P::kWarpsDeep};

  /// A lane sums `kRuns` runs of 8 columns in each of `kRows` rows. Each such is a place.
  static constexpr int kRowBlocks = P::kTileRows / P::kWarpsDown / 16, kRows = 2 * kRowBlocks;
  static constexpr int kRuns = P::kTileColumns / P::kWarpsAcross / 32;
  static constexpr int kPlaces = kRows * kRuns, kFinished = (kPlaces - 1) / P::kWarpsDeep + 1;
  static constexpr int kSteps = P::kRowBytes / 32 / P::kWarpsDeep;
  static_assert(kSteps == 2 || kSteps == 4);

  /// B's rows are copied as A's are, in the rounds after those.
  using Left = LeftTile<P, kThreads, P::kRowBytes>;
  static constexpr int kChunks = Left::kChunks, kRoundRows = Left::kRoundRows;
  static constexpr int kRounds = Left::kRounds + (P::kTileColumns - 1) / kRoundRows + 1;
  static_assert(kAsyncCopies || P::kStages == 2);

  /// The different rows among a lane's places.
  static constexpr int kLines = P::kWarpsDeep > 1 ? kFinished : kRows;
  /// What the epilogue reads is asked for before the products, as far as registers allow.
  static constexpr int kColumnRegisters = sizeof(typename P::Columns) / 4;
  static constexpr int kRowRegisters = greater(P::kRowRegisters, 1);
  static constexpr bool kEarlyColumns = kColumnRegisters <= P::kSpareRegisters;
  static constexpr int kEarlyRows =
      lesser(greater(P::kSpareRegisters - kColumnRegisters, 0) / kRowRegisters, kFinished);

  struct Fragments {
    u32 left[kRowBlocks][4], right[2 * kRuns][4];
  };

 public:
  INLINE explicit MmaGemm(const Arguments& arguments)
      : a(arguments),
        base_(shared_address(mma_stages)),
        stage_(base_ + (P::kStages - 1) * kLayout.stage_bytes) {
    locate_tile();
    left_.locate(a, batch_, m_, group_);
  }

  INLINE void run() {
    const int iterations = (P::runs(a) + kChunks - 1) / kChunks;
    if constexpr (P::kPrefetches) prefetch_weights();
    await_previous_kernel(a);
#pragma unroll
    for (int iteration = 0; iteration < P::kStages - 1; ++iteration) {
      aim(iteration, base_ + iteration * kLayout.stage_bytes);
      copy_slice<1>(0);
      commit_copies();
    }
    if constexpr (kEarlyColumns) fetch_columns();
#pragma unroll
    for (int i = 0; i < kEarlyRows; ++i) fetch_rows(i);
    fetch_lines();

    if constexpr (P::kTensorCores) {
      multiply_on_tensor_cores(iterations);
    } else {
      multiply_plainly(iterations);
    }
    finish();
  }

 private:
  static INLINE u32 lane() { return threadIdx.x % 32; }
  static INLINE u32 warp() { return threadIdx.x / 32 % kTileWarps; }
  static INLINE u32 layer() { return P::kWarpsDeep == 1 ? 0 : threadIdx.x / 32 / kTileWarps; }
  static INLINE int own_row() { return warp() / P::kWarpsAcross * 16 * kRowBlocks; }
  static INLINE int own_column() { return warp() % P::kWarpsAcross * 32 * kRuns; }
  INLINE Index group_end() const { return (group_ + 1) * P::group_columns(a); }

  /// Tiles are taken down bands of `kBand` of them, so that blocks share a B that is too large to
  /// stay in the cache.
  INLINE void locate_tile() {
    const u32 column_tiles = (P::group_columns(a) - 1) / P::kTileColumns + 1;
    const u32 row_tiles = (P::rows(a) - 1) / P::kTileRows + 1, wide = column_tiles * P::kGroups;
    const u32 block = a.backwards ? a.blocks - 1 - blockIdx.x : blockIdx.x;
    const u32 top = block / (wide * P::kBand) * P::kBand, within = block - top * wide;
    const u32 band = P::kBand == 1 ? 1 : lesser<u32>(P::kBand, P::batches(a) * row_tiles - top);
    const u32 down = top + within % band, across = within / band;
    group_ = P::kGroups == 1 ? 0 : across / column_tiles;
    n_ = group_ * P::group_columns(a) + (across - group_ * column_tiles) * P::kTileColumns;
    batch_ = P::kBatched ? down / row_tiles : 0;
    m_ = Index(down - batch_ * row_tiles) * P::kTileRows;
  }

  static INLINE u32 offset_of(u32 row, u32 chunk) { return swizzled<P::kRowBytes>(row, chunk); }

  /// The column that a row of B's tile holds. It swaps bits, so it can be applied to parts of a
  /// sum.
  static INLINE constexpr int column_of(int row) {
    return (row & ~0x1E) | (row & 0x06) << 2 | (row & 0x18) >> 2;
  }

  /// The stages hold too little to cover the latency of memory, but cover that of the L2 cache. So
  /// the first tiles of these columns share out their weights, in the order of use.
  INLINE void prefetch_weights() const {
    constexpr u32 kMostSharers = 4, kRunsAtOnce = 4;
    const u32 sharers = lesser<u32>((P::rows(a) - 1) / P::kTileRows + 1, kMostSharers);
    const u32 tile = m_ / P::kTileRows;
    const u32 own = a.backwards ? (P::rows(a) - 1) / P::kTileRows - tile : tile;
    if (own >= sharers) return;
#pragma unroll 1
    for (u32 item = own * kThreads + threadIdx.x;; item += sharers * kThreads) {
      // Neighbouring lanes take the halves of a line.
      const Index run = (item / 2 / P::kTileColumns * 2 + item % 2) * kRunsAtOnce;
      if (run >= P::runs(a)) break;
      prefetch(
          P::right(a, 0, lesser<Index>(n_ + item / 2 % P::kTileColumns, group_end() - 1), run));
    }
  }

  INLINE void aim(int iteration, u32 stage) {
    wanted_ = iteration * kChunks < P::runs(a);
    run_ = Left::own_run(iteration);
    copies_.aim(stage);
  }

  INLINE void copy_right(int round, bool wanted) {
    const int first = (round - Left::kRounds) * kRoundRows;
    const Index n = n_ + column_of(Left::own_row());
    const bool in_tile =
        first + kRoundRows <= P::kTileColumns || first + Left::own_row() < P::kTileColumns;
    const bool valid =
        Left::is_in_depth(a, run_) & (P::kWholeColumns || n + column_of(first) < group_end());
    copies_.start(round, Left::own_offset() + (P::kTileRows + first) * P::kRowBytes,
                  P::right(a, batch_, n, run_) + column_of(first) * P::right_pitch(a), valid,
                  wanted & in_tile);
  }

  template <int kSlices>
  INLINE void copy_slice(int slice) {
    const bool has_stage = !kAsyncCopies || wanted_;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (round * kSlices / kRounds != slice) continue;
      if (round < Left::kRounds) {
        left_.copy(a, copies_, round, run_, has_stage);
      } else {
        copy_right(round, has_stage);
      }
    }
  }

  /// Moves on to this iteration's stage, and aims the copies at the one that it leaves.
  INLINE void open_stage(int iteration) {
    copies_.land();
    await_copies<P::kStages - 2>();
    __syncthreads();
    aim(iteration + P::kStages - 1, stage_);
    stage_ += kLayout.stage_bytes;
    if (stage_ == base_ + kLayout.ring_bytes) stage_ = base_;
    // Or the compiler would keep every address in the first stage, to choose between.
    asm("" : "+r"(stage_));
  }

  INLINE void load(Fragments& to, int step) const {
    const u32 chunk = 2 * kSteps * layer();
    const u32 left = stage_ + offset_of(own_row() + lane() % 16, chunk + lane() / 16);
    const u32 right = stage_ + offset_of(P::kTileRows + own_column() + lane() / 16 * 8 + lane() % 8,
                                         chunk + lane() / 8 % 2);
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block)
      load_matrices(to.left[block], (left ^ 32 * step) + 16 * block * P::kRowBytes);
#pragma unroll
    for (int pair = 0; pair < 2 * kRuns; ++pair)
      load_matrices(to.right[pair], (right ^ 32 * step) + 16 * pair * P::kRowBytes);
  }

  INLINE void multiply(Fragments& fragments) {
#pragma unroll
    for (auto& words : fragments.left) round_operand<T>(words);
#pragma unroll
    for (int fragment = 0; fragment < 4 * kRuns; ++fragment) {
      u32(&right)[4] = fragments.right[fragment / 2];
      if (fragment % 2 == 0) round_operand<T>(right);
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        mma<T>(sums_[block][fragment], fragments.left[block], right[fragment % 2 * 2],
               right[fragment % 2 * 2 + 1]);
      }
    }
  }

  /// A stage's last step is multiplied after the next stage's barrier, which it hides.
  INLINE void multiply_on_tensor_cores(int iterations) {
    /// Copies are spread among the steps, if they have the time.
    constexpr int kSlices = !kAsyncCopies ? 1 : P::kStages == 2 ? kSteps / 2 : kSteps;
    Fragments fragments[2];
    open_stage(0);
    // With no depth, nothing was copied.
    if (iterations == 0) return;
    load(fragments[0], 0);
    copy_slice<kSlices>(0);
#pragma unroll 1
    for (int iteration = 1; iteration <= iterations; ++iteration) {
#pragma unroll
      for (int step = 1; step <= kSteps; ++step) {
        if (step == kSteps) commit_copies(), open_stage(iteration);
        load(fragments[step % 2], step % kSteps);
        copy_slice<kSlices>(step % kSteps);
        multiply(fragments[(step - 1) % 2]);
      }
    }
  }

  /// Adds the products of one word of each operand.
  static INLINE void add_products(Sum& sum, u32 left, u32 right) {
    if constexpr (kSame<T, i8> && __CUDA_ARCH__ >= 610) {
      asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right));
    } else {
      const Packed<T, 4 / sizeof(T)> x{{left}}, y{{right}};
#pragma unroll
      for (int i = 0; i < 4 / sizeof(T); ++i) sum += Sum(x[i]) * Sum(y[i]);
    }
  }

  INLINE void multiply_chunk(u32 chunk) {
    u32 left[kRows][4];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      load_shared(left[row],
                  stage_ + offset_of(own_row() + lane() / 4, chunk) + 8 * row * P::kRowBytes);
    }
#pragma unroll
    for (int column = 0; column < 8 * kRuns; ++column) {
      const u32 first = P::kTileRows + own_column() + lane() % 4 * 2 + column % 2;
      u32 right[4];
      load_shared(right, stage_ + offset_of(first, chunk) + column / 2 * 8 * P::kRowBytes);
#pragma unroll
      for (int i = 0; i < 4 * kRows; ++i) {
        const int word = i / kRows, row = i % kRows;
        add_products(sums_[row / 2][column / 2][row % 2 * 2 + column % 2], left[row][word],
                     right[word]);
      }
    }
  }

  INLINE void multiply_plainly(int iterations) {
#pragma unroll 1
    for (int iteration = 0; iteration < iterations; ++iteration) {
      open_stage(iteration);
      copy_slice<1>(0);
      commit_copies();
#pragma unroll 1
      for (int chunk = 0; chunk < 2 * kSteps; ++chunk) multiply_chunk(2 * kSteps * layer() + chunk);
    }
  }

  /// The place that this lane finishes as its `i`th. It may lie beyond the last.
  static INLINE u32 place_of(int i) { return i * P::kWarpsDeep + layer(); }
  INLINE Index m_of(int i) const { return m_ + own_row() + place_of(i) % kRows * 8 + lane() / 4; }
  INLINE Index n_of(int i) const {
    return n_ + own_column() + place_of(i) / kRows * 32 + lane() % 4 * 8;
  }
  INLINE Index near_column(Index n) const {
    return P::kWholeColumns ? n : lesser(n, (P::columns(a) - 1) / 8 * 8);
  }

  /// Each lane fetches one run, for all that need it.
  INLINE void fetch_columns() {
    columns_ = P::fetch_columns(a, near_column(n_ + own_column() + lane() % (4 * kRuns) * 8));
  }
  INLINE void fetch_rows(int i) {
    rows_[i] = P::fetch_run(a, batch_, lesser(m_of(i), P::rows(a) - 1),
                            lesser(n_of(i), (P::columns(a) - 1) / 8 * 8));
  }

  /// The lanes of a quad have the same rows, and share out the work on them.
  INLINE void fetch_lines() {
#pragma unroll
    for (int i = 0; i < kLines; i += 4) {
      const Index m = m_of(lesser<int>(i + lane() % 4, kLines - 1));
      lines_[i / 4] = P::fetch_line(a, batch_, lesser(m, P::rows(a) - 1));
      pin_words(lines_[i / 4]);
    }
  }

  INLINE void pick_run(u32 place, Sum (&values)[8]) const {
    const int row = place % kRows, run = place / kRows;
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = sums_[row / 2][4 * run + i / 2][row % 2 * 2 + i % 2];
  }

  INLINE u32 exchange_slot(u32 sender, u32 place) const {
    return base_ + ((sender * kTileWarps + warp()) * kPlaces + place) * 1024 + lane() * 16;
  }

  INLINE void send_sums() const {
    __syncthreads();
#pragma unroll
    for (int place = 0; place < kPlaces; ++place) {
      Sum values[8];
      pick_run(place, values);
      const auto bits = [&](int i) { return u32(Element<Sum>::encode(values[i])); };
      store_shared(exchange_slot(layer(), place), {bits(0), bits(1), bits(2), bits(3)});
      store_shared(exchange_slot(layer(), place) + 512, {bits(4), bits(5), bits(6), bits(7)});
    }
    __syncthreads();
  }

  INLINE void add_received(u32 place, Sum (&values)[8]) const {
#pragma unroll
    for (int i = 0; i < 2 * P::kWarpsDeep; ++i) {
      Packed<Sum, 4> half;
      load_shared(half.word, exchange_slot(i / 2, lesser<u32>(place, kPlaces - 1)) + i % 2 * 512);
#pragma unroll
      for (int j = 0; j < 4; ++j) values[i % 2 * 4 + j] += half[j];
    }
  }

  INLINE void finish() {
    // No load can move up past a store, so each is placed this far ahead of its use.
    constexpr int kAhead = greater(kEarlyRows, greater(24 / kRowRegisters, 1));
    constexpr int kTogether = lesser(kAhead, 2);
    if constexpr (!kEarlyColumns) fetch_columns();
#pragma unroll
    for (int i = kEarlyRows; i < lesser(kAhead, kFinished); ++i) fetch_rows(i);
    if constexpr (P::kWarpsDeep > 1) send_sums();
    typename P::Columns columns;
#pragma unroll
    for (int first = 0; first < kFinished; first += kTogether) {
      OverflowCheck<kTogether * P::kChecked> check;
#pragma unroll
      for (int i = first; i < lesser(first + kTogether, kFinished); ++i) {
        if (i + kAhead < kFinished) fetch_rows(i + kAhead);
        if (P::kWarpsDeep > 1 || i % kRows == 0)
          columns = from_lane(columns_, place_of(i) / kRows * 4 + lane() % 4);
        rows_[i].line = from_lane(lines_[i % kLines / 4], lane() / 4 * 4 + i % kLines % 4);
        Sum values[8] = {};
        if constexpr (P::kWarpsDeep > 1) {
          add_received(place_of(i), values);
        } else {
          pick_run(i, values);
        }
        const bool inside = ((i + 1) * P::kWarpsDeep <= kPlaces || place_of(i) < kPlaces) &
                            (P::kWholeRows || m_of(i) < P::rows(a)) &
                            (P::kWholeColumns || n_of(i) < group_end());
        P::finish(a, batch_, m_of(i), n_of(i), values, columns, rows_[i], inside, check);
      }
      check.report(a);
    }
  }

  const Arguments& a;
  u32 base_;
  /// The one that is being read.
  u32 stage_;
  Index batch_, group_, m_, n_;
  Left left_;

  /// What is being copied: this thread's run of the depth, and whether the stage has any.
  Index run_;
  bool wanted_;
  Copies<kRounds> copies_;

  Sum sums_[kRowBlocks][4 * kRuns][4] = {};
  typename P::Columns columns_;
  typename P::Rows rows_[kFinished];
  typename P::Line lines_[(kLines + 3) / 4];
};
