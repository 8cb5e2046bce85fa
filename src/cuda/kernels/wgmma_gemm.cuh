// Matrix products and convolutions on Hopper: out[m, n] = epilogue(sum of A[m, k] * B[n, k]).
//
// One thread feeds a ring of shared-memory stages through TMA, one for each K iteration, and one to
// three warpgroups multiply from it. A convolution differs only in how TMA reads A. Blocks are
// persistent, so the next tile loads during an epilogue. Warpgroups either share each tile, or two
// ping-pong: they take tiles in turns, so that one's epilogue hides behind the other's products. A
// cluster either splits one tile's K, for small problems, or multicasts each tile of A or B to a
// pair of blocks.
//
// Narrow layers are bound by the L2 cache, so a block may keep its weights, and load only A. The
// taps along one axis of a filter can then share each tile of A, read a few rows further on.
//
// TMA usually permutes B's rows such that each thread ends up with 8 neighbouring
// columns, so results go from registers to memory in 16-byte stores with no exchange.
#pragma once

#include "fragments.cuh"
#include "hopper.cuh"
#include "ragged_run.cuh"
#include "shared_memory.cuh"

/// A sequel takes each tile's results in place of memory, and goes on with them. See
/// chained_attention.cuh.
struct NoSequel {};

template <class P, class Arguments, class Sequel>
class WgmmaGemm {
  using Index = typename P::Index;
  using Sum = typename P::Sum;
  static constexpr int kSharers = P::kPingPong ? 1 : P::kWarpgroups;
  static constexpr int kTileRows = 64 * P::kRowBlocks * kSharers;
  static constexpr int kLoadedRows = kTileRows + (P::kSharedTaps - 1) * P::kTapRows;
  using Layout = WgmmaGemmLayout<int>;
  static constexpr Layout kLayout{kTileRows,  kLoadedRows,   P::kTileColumns, P::kRowBytes,
                                  P::kStages, P::kKeptTiles, P::kSplitK,      P::kHandedBytes};
  static constexpr int kABytes = kLayout.a_bytes, kBBytes = kLayout.b_bytes;
  static constexpr bool kHasSequel = !kSame<Sequel, NoSequel>;
  static constexpr bool kKeepsB = P::kKeptTiles > 0;
  static constexpr bool kUnrolls = P::kUnrolledIterations > 0;
  static constexpr int kMulticast = P::kTilesDown * P::kTilesAcross;
  static constexpr int kCluster = P::kSplitK * kMulticast;
  /// A thread holds `kRuns` runs of 8 columns in each of `kRows` rows.
  static constexpr int kRuns = P::kTileColumns / 32;
  static constexpr int kRows = 2 * P::kRowBlocks;

  static constexpr int kWarps = 4 * P::kWarpgroups;
  /// When the depth is split, each band of 8 rows is finished by one block of the cluster, whose
  /// warps share out its runs.
  static constexpr int kOwnBands = kWarps * kRows / P::kSplitK;
  static constexpr int kFinished = (kOwnBands * kRuns + kWarps - 1) / kWarps;

  /// So many runs are finished at a time.
  static constexpr int kTogether = kRows == 6 ? 3 : 4;

  struct Tile {
    int batch, m, n;
  };

 public:
  INLINE WgmmaGemm(const Arguments& arguments, const u8* shared)
      : a(arguments),
        shared_(shared),
        base_(aligned_start<Layout::kAlignment>(shared)),
        rank_(blockIdx.x % kCluster) {
    row_tiles_ = (P::tiled_rows(a) - 1) / (kTileRows * P::kTilesDown) + 1;
    column_tiles_ = (P::tiled_columns(a) - 1) / (P::kTileColumns * P::kTilesAcross) + 1;
    tiles_ = P::batches(a) * row_tiles_ * column_tiles_;
    first_iteration_ = P::kSplitK == 1 ? 0 : P::k_iterations(a) * rank_ / P::kSplitK;
    k_iterations_ = P::kSplitK == 1
                        ? P::k_iterations(a)
                        : P::k_iterations(a) * (rank_ + 1) / P::kSplitK - first_iteration_;
  }

  INLINE void run(const TensorMap& a_map, const TensorMap& b_map) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (threadIdx.x == 32 * kWarps) {
      asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" ::"l"(&b_map), "l"(&a_map));
      init_barriers();
    }
    __syncthreads();
    meet_in_cluster<kCluster>();

    if (warp >= kWarps) {
      if constexpr (P::kWideRegisters > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (warp > kWarps || !is_elected()) return;
      produce(a_map, b_map);
      // This keeps the block alive until all in its cluster have received what was sent to them.
      meet_in_cluster<kCluster>();
    } else {
      if constexpr (P::kWideRegisters > 0)
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(P::kWideRegisters));
      consume(warp);
    }
  }

 private:
  INLINE u32 stage(u32 slot) const { return base_ + slot * kLayout.stage_bytes; }
  INLINE u32 kept(u32 number) const { return base_ + kLayout.kept + number * kBBytes; }
  INLINE u32 exchange() const { return base_ + kLayout.exchange; }
  INLINE u32 full(u32 slot) const { return base_ + kLayout.barriers + 8 * slot; }
  INLINE u32 empty(u32 slot) const { return full(P::kStages + slot); }
  INLINE u32 turn(int group) const { return empty(P::kStages + group); }
  INLINE u32 exchanged() const { return turn(2); }
  INLINE u32 all_kept() const { return turn(3); }

  INLINE void init_barriers() const {
    for (int slot = 0; slot < P::kStages; ++slot) {
      barrier_init(full(slot), 1);
      barrier_init(empty(slot), 4 * kSharers * kMulticast);
    }
    if constexpr (P::kPingPong) barrier_init(turn(0), 4), barrier_init(turn(1), 4);
    if constexpr (kKeepsB) barrier_init(all_kept(), 1);
    if constexpr (P::kSplitK > 1) {
      barrier_init(exchanged(), 1);
      barrier_expect_bytes(exchanged(), kLayout.exchange_bytes);
    }
    publish_barriers<kCluster>();
  }

  INLINE u32 first_tile() const { return blockIdx.x / kCluster; }
  INLINE u32 tile_stride() const { return a.blocks / kCluster; }

  /// Blocks above one another each load half of B for both, and those side by side half of A.
  INLINE int rank_down() const { return P::kTilesDown > 1 ? rank_ : 0; }
  INLINE int rank_across() const { return P::kTilesAcross > 1 ? rank_ : 0; }

  INLINE Tile locate(u32 number) const {
    if (a.backwards) number = tiles_ - 1 - number;
    u32 row = number / column_tiles_, column = number % column_tiles_;
    if constexpr (P::kBandTiles > 1) {
      // The tiles of a band of rows go down each column first.
      const u32 above = row % row_tiles_ % P::kBandTiles, within = above * column_tiles_ + column;
      const u32 height = lesser<u32>(P::kBandTiles, row_tiles_ - (row % row_tiles_ - above));
      row += within % height - above;
      column = within / height;
    }
    return {int(row / row_tiles_), int(row % row_tiles_ * P::kTilesDown + rank_down()) * kTileRows,
            int(column * P::kTilesAcross + rank_across()) * P::kTileColumns};
  }

  INLINE void load_a(const TensorMap& map, const Tile& tile, int iteration, u32 slot) const {
    const int row = rank_across() * (kTileRows / 2);
    const Coordinates at =
        P::locate_a(a, tile.batch, tile.m + row, tile.n, first_iteration_ + iteration);
    if constexpr (P::kIm2col) {
      load_patch<P::kRankA>(stage(slot), map, full(slot), at);
    } else {
      load_tile<P::kRankA, P::kTilesAcross>(stage(slot) + row * P::kRowBytes, map, full(slot), at);
    }
  }

  /// The grid is such that all the tiles of a block have the same columns.
  INLINE void load_kept(const TensorMap& map, const Tile& tile) const {
    barrier_expect_bytes(all_kept(), k_iterations_ * P::kSharedTaps * kBBytes);
#pragma unroll 1
    for (int i = 0; i < k_iterations_ * P::kSharedTaps; ++i) {
      load_tile<P::kRankB>(kept(i), map, all_kept(),
                           P::locate_b(a, 0, tile.n, first_iteration_ * P::kSharedTaps + i));
    }
  }

  /// Starts to fill a stage.
  INLINE void load_b(const TensorMap& map, const Tile& tile, int iteration, u32 slot) const {
    barrier_expect_bytes(full(slot), kLoadedRows * P::kRowBytes + (kKeepsB ? 0 : kBBytes));
    if constexpr (kKeepsB) return;
    for_each_piece(tile, iteration, [&](int column, const Coordinates& at) {
      load_tile<P::kRankB, P::kTilesDown>(stage(slot) + kABytes + column * P::kRowBytes, map,
                                          full(slot), at);
    });
  }

  /// Visits the columns of B that this block loads at once.
  template <class Visit>
  INLINE void for_each_piece(const Tile& tile, int iteration, Visit visit) const {
#pragma unroll
    for (int piece = 0; piece < P::kPieces; ++piece) {
      const int column = (2 * piece + rank_down()) * (P::kTileColumns / P::kPieces / 2);
      visit(column, P::locate_b(a, tile.batch, P::result_column(a, tile.n, column),
                                first_iteration_ + iteration));
    }
  }

  INLINE void await_empty(u32 position) const {
    barrier_await(empty(position % P::kStages), (position / P::kStages & 1) ^ 1);
  }

  INLINE void produce(const TensorMap& a_map, const TensorMap& b_map) const {
    // Weights do not depend on the previous kernel, so they travel while it still runs.
    const Tile first = locate(first_tile());
    const int early = P::kConstantB ? lesser(P::kStages, k_iterations_) : 0;
#pragma unroll 1
    for (int iteration = 0; iteration < early; ++iteration)
      load_b(b_map, first, iteration, iteration);
    if constexpr (kKeepsB) {
      load_kept(b_map, first);
    } else if (P::kConstantB && tiles_ <= tile_stride()) {
      // The tiles of a column share out the rest, since a block's own loads queue behind these.
      const int own = first.m / (kTileRows * P::kTilesDown);
#pragma unroll 1
      for (int iteration = early + own; iteration < k_iterations_; iteration += row_tiles_) {
        for_each_piece(first, iteration,
                       [&](int, const Coordinates& at) { prefetch_tile<P::kRankB>(b_map, at); });
      }
    }
    await_previous_kernel(a);
#pragma unroll 1
    for (int iteration = 0; iteration < early; ++iteration)
      load_a(a_map, first, iteration, iteration);

    u32 position = early;
    int iteration = early;
#pragma unroll 1
    for (u32 number = first_tile(); number < tiles_; number += tile_stride(), iteration = 0) {
      const Tile tile = locate(number);
#pragma unroll 1
      for (; iteration < k_iterations_; ++iteration, ++position) {
        const u32 slot = position % P::kStages;
        await_empty(position);
        load_b(b_map, tile, iteration, slot);
        load_a(a_map, tile, iteration, slot);
      }
    }
    // The other block of a pair signals this one's barriers, so this one must outlive the last.
#pragma unroll 1
    for (int i = 0; kMulticast > 1 && i < P::kStages; ++i, ++position) await_empty(position);
  }

  INLINE void release(u32 position) const {
    barrier_arrive_in_each<kMulticast>(empty(position % P::kStages));
  }

  static INLINE void pin(Sum (&sums)[P::kRowBlocks][P::kTileColumns / 2]) {
#pragma unroll
    for (auto& block : sums) pin_registers(block);
  }

  /// A warpgroup's descriptors of A and B. Each is one addition away from those of the first stage.
  struct Matrices {
    u64 first_left, first_right;

    INLINE u64 left(u32 slot) const { return first_left + slot * (kLayout.stage_bytes / 16); }
    INLINE u64 right(u32 iteration, u32 slot) const {
      return first_right + (kKeepsB ? iteration * (P::kSharedTaps * kBBytes / 16)
                                    : slot * (kLayout.stage_bytes / 16));
    }
  };

  INLINE Matrices matrices_of(int group) const {
    const u32 own_rows = P::kPingPong ? 0 : group * 64 * P::kRowBlocks * P::kRowBytes;
    return {matrix_descriptor<P::kRowBytes>(stage(0) + own_rows),
            matrix_descriptor<P::kRowBytes>(kKeepsB ? kept(0) : stage(0) + kABytes)};
  }

  /// A narrow tile's products take less time than it does to work out where their stage lies. So a
  /// block's first tile may have its iterations unrolled, which makes those places constants.
  template <bool kUnrolled>
  INLINE void multiply(Sum (&sums)[P::kRowBlocks][P::kTileColumns / 2], int group,
                       u32 position) const {
    const int most = kUnrolled ? P::kUnrolledIterations : k_iterations_;
    Matrices matrices = matrices_of(group);
    // Otherwise every iteration's are worked out ahead of the tiles, and held in registers.
    if constexpr (kUnrolled)
      asm volatile("" : "+l"(matrices.first_left), "+l"(matrices.first_right));
    pin(sums);
#pragma unroll(kUnrolled ? P::kUnrolledIterations : 1)
    for (int iteration = 0; iteration < most; ++iteration, ++position) {
      // A split may leave some blocks with one fewer.
      if (kUnrolled && iteration == most - 1 && k_iterations_ < most) break;
      const u32 slot = position % P::kStages;
      const u64 left = matrices.left(slot), right = matrices.right(iteration, slot);
      barrier_await(full(slot), position / P::kStages & 1);
      wgmma_begin();
#pragma unroll
      for (int tap = 0; tap < P::kSharedTaps; ++tap) {
#pragma unroll
        for (int k = 0; k < P::kRowBytes / 32; ++k) {
#pragma unroll
          for (int block = 0; block < P::kRowBlocks; ++block) {
            // The swizzle follows the address, so a matrix may start at any row.
            const int row = 64 * block + tap * P::kTapRows;
            P::wgmma(sums[block], left + row * P::kRowBytes / 16 + 2 * k,
                     right + tap * kBBytes / 16 + 2 * k);
          }
        }
      }
      wgmma_end(), wgmma_await<1>();
      if (iteration > 0) release(position - 1);
    }
    if (P::kPingPong && threadIdx.x % 32 == 0) barrier_arrive(turn(1 - group));
    wgmma_await<0>();
    pin(sums);
    release(position - 1);
  }

  /// Tensor cores keep only some 14 bits of an FP8 sum. So each sum of theirs, a part, covers one
  /// row of a stage, and is then added in f32. With two buffers, they make the next part meanwhile.
  template <int kIterations>
  INLINE void add_parts(Sum (&sums)[P::kRowBlocks][P::kTileColumns / 2], int group, int iteration,
                        u32 position) const {
    constexpr int kAcross = P::kTileColumns / P::kPartColumns, kPerTap = kAcross * P::kRowBlocks;
    constexpr int kPerIteration = kPerTap * P::kSharedTaps, kLag = P::kPartBuffers - 1;
    const Matrices matrices = matrices_of(group);
    Sum parts[P::kPartBuffers][P::kPartColumns / 2];
#pragma unroll
    for (int i = 0; i < kIterations * kPerIteration + kLag; ++i) {
      if (i < kIterations * kPerIteration) {
        const u32 at = position + i / kPerIteration, slot = at % P::kStages;
        const int tap = i % kPerIteration / kPerTap,
                  row = i % kPerTap / kAcross * 64 + tap * P::kTapRows;
        const u64 left = matrices.left(slot) + row * P::kRowBytes / 16;
        const u64 right = matrices.right(iteration + i / kPerIteration, slot) +
                          (tap * kBBytes + i % kAcross * P::kPartColumns * P::kRowBytes) / 16;
        auto& part = parts[i % P::kPartBuffers];
        if (i % kPerIteration == 0) barrier_await(full(slot), at / P::kStages & 1);
        pin_registers(part);
        wgmma_begin();
        P::template wgmma<false>(part, left, right);
#pragma unroll
        for (int k = 1; k < P::kRowBytes / 32; ++k) P::wgmma(part, left + 2 * k, right + 2 * k);
        wgmma_end(), wgmma_await<kLag>();
      } else {
        wgmma_await<0>();
      }
      if (const int done = i - kLag; done >= 0) {
        auto& part = parts[done % P::kPartBuffers];
        pin_registers(part);
        if ((done + 1) % kPerIteration == 0) release(position + done / kPerIteration);
#pragma unroll
        for (int j = 0; j < P::kPartColumns / 2; ++j)
          sums[done % kPerTap / kAcross][done % kAcross * P::kPartColumns / 2 + j] += part[j];
        pin(sums);
      }
    }
  }

  /// No part is in flight from one turn of a loop to the next, so a turn covers several K
  /// iterations.
  INLINE void multiply_in_parts(Sum (&sums)[P::kRowBlocks][P::kTileColumns / 2], int group,
                                u32 position) const {
    constexpr int kIterations = P::kPartBuffers > 1 && P::kSharedTaps == 1 ? 3 : 1;
    int iteration = 0;
#pragma unroll 1
    for (; iteration + kIterations <= k_iterations_; iteration += kIterations)
      add_parts<kIterations>(sums, group, iteration, position + iteration);
#pragma unroll 1
    for (; kIterations > 1 && iteration < k_iterations_; ++iteration)
      add_parts<1>(sums, group, iteration, position + iteration);
    if (P::kPingPong && threadIdx.x % 32 == 0) barrier_arrive(turn(1 - group));
  }

  INLINE u32 exchange_slot(int own_band, int run, int sender) const {
    return exchange() + ((own_band * P::kSplitK + sender) * kRuns + run) * 1024 +
           threadIdx.x % 32 * 16;
  }

  /// A run of 8 columns that a thread finishes. Bands count each warp's rows in turn.
  struct Place {
    int band, run;
    /// Whether the bands and runs had been used up, so that it repeats another's.
    bool spare;
  };

  INLINE Place place_of(int warp, int i) const {
    if constexpr (P::kSplitK == 1) return {warp * kRows + i % kRows, i / kRows, false};
    constexpr u32 kPlaces = kOwnBands * kRuns;
    const u32 number = i * kWarps + warp;
    const bool spare = (i + 1) * kWarps > kPlaces && number >= kPlaces;
    return {int(number % kOwnBands * P::kSplitK + rank_), spare ? 0 : int(number / kOwnBands),
            spare};
  }

  static INLINE int row_of(u32 band) {
    const u32 warp = band / kRows, row = band % kRows;
    return (P::kPingPong ? 0 : warp / 4 * 64 * P::kRowBlocks) + warp % 4 * 16 + row / 2 * 64 +
           row % 2 * 8 + threadIdx.x % 32 / 4;
  }

  static INLINE void pick_run(const Sum (&sums)[P::kRowBlocks][P::kTileColumns / 2], int row,
                              int run, Sum (&values)[8]) {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      values[i] = sums[row / 2][(4 * run + i / 2) * 4 + row % 2 * 2 + i % 2];
  }

  INLINE void send_sums(const Sum (&sums)[P::kRowBlocks][P::kTileColumns / 2], int warp) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const u32 band = warp * kRows + row, owner = band % P::kSplitK;
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        Sum values[8];
        pick_run(sums, row, run, values);
        const auto bits = [&](int i) { return u32(Element<Sum>::encode(values[i])); };
        const u32 to = in_block(exchange_slot(band / P::kSplitK, run, rank_), owner),
                  barrier = in_block(exchanged(), owner);
        send(to, barrier, bits(0), bits(1), bits(2), bits(3));
        send(to + 512, barrier, bits(4), bits(5), bits(6), bits(7));
      }
    }
    barrier_await_cluster(exchanged());
    cluster_arrive();
  }

  INLINE void add_received(const Place& place, Sum (&values)[8]) const {
#pragma unroll
    for (int sender = 0; sender < P::kSplitK; ++sender) {
      const u32 slot = exchange_slot(u32(place.band) / P::kSplitK, place.run, sender);
      const auto* from = reinterpret_cast<const Sum*>(shared_ + (slot - shared_address(shared_)));
      const auto low = load<4>(from), high = load<4>(from + 128);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const Sum part = i < 4 ? low[i % 4] : high[i % 4];
        values[i] = sender > 0 ? values[i] + part : part;
      }
    }
  }

  /// How many runs' loads have been asked for when the epilogue comes to run `first`. Those that
  /// found no registers earlier take the ones that finished sums have left.
  static INLINE constexpr int fetched_before(int first) {
    constexpr int kPace = P::kEarlyRuns > 0 && sizeof(typename P::Rows) <= 40 ? 2 : 1;
    const int ahead = greater(P::kEarlyRuns, kTogether) + kPace * (first - kTogether);
    return lesser(first == 0 ? P::kEarlyRuns : ahead, kFinished);
  }

  INLINE void consume(int warp) const {
    constexpr int kTakers = P::kWarpgroups / kSharers;
    /// How many places in a row have the same columns.
    constexpr int kStacked = P::kSplitK > 1 ? 1 : kRows;
    constexpr int kLines = P::kSplitK > 1 ? kFinished : kRows;
    const int lane = threadIdx.x % 32, group = warp / 4;
    const Index last_run = (P::columns(a) - 1) / 8 * 8;
#pragma unroll 1
    for (u32 taken = P::kPingPong ? group : 0;; taken += kTakers) {
      const u32 number = first_tile() + taken * tile_stride();
      if (number >= tiles_ || (P::kSplitK > 1 && taken > 0)) break;
      const Tile tile = locate(number);
      const auto m_of = [&](int i) {
        return P::result_row(a, tile.m + row_of(place_of(warp, i).band));
      };
      const auto n_of = [&](int i) {
        return P::result_column(a, tile.n, place_of(warp, i).run * 32 + lane % 4 * 8);
      };
      const auto fetch = [&](int i) {
        return P::fetch_run(a, tile.batch, lesser(m_of(i), P::rows(a) - 1),
                            lesser(n_of(i), last_run));
      };

      // What the epilogue reads is asked for before the products, and arrives during them.
      const auto columns = P::fetch_columns(
          a, lesser(P::result_column(a, tile.n, lane % (4 * kRuns) * 8), last_run));
      if (taken < kTakers) await_previous_kernel(a);
      typename P::Rows fetched[kFinished];
#pragma unroll
      for (int i = 0; i < lesser(P::kEarlyRuns, kFinished); ++i) fetched[i] = fetch(i);
      // The lanes of a quad have the same rows, and share out the work on them.
      typename P::Line lines[(kLines + 3) / 4];
#pragma unroll
      for (int i = 0; i < kLines; i += 4) {
        const Index m = m_of(lesser(i + lane % 4, kLines - 1));
        lines[i / 4] = P::fetch_line(a, tile.batch, lesser(m, P::rows(a) - 1));
        pin_words(lines[i / 4]);
      }

      Sum sums[P::kRowBlocks][P::kTileColumns / 2] = {};
      if (kKeepsB && taken < kTakers) barrier_await(all_kept(), 0);
      if constexpr (P::kPingPong) barrier_await(turn(group), (taken / 2 & 1) ^ (1 - group));
      if constexpr (P::kPartColumns > 0) {
        multiply_in_parts(sums, group, taken * k_iterations_);
      } else if (kUnrolls && taken == 0) {
        multiply<kUnrolls>(sums, group, 0);
      } else {
        multiply<false>(sums, group, taken * k_iterations_);
      }
      if constexpr (P::kSplitK > 1) send_sums(sums, warp);
      // By the last tile's epilogue, all that the pair sends has arrived.
      if (kMulticast > 1 && number + kTakers * tile_stride() >= tiles_) cluster_arrive();

      if constexpr (kHasSequel) Sequel::await_room(group, taken);
      typename P::Columns own_columns;
      typename P::Line own_lines[kLines];
#pragma unroll
      for (int i = 0; i < kLines; ++i) own_lines[i] = from_lane(lines[i / 4], lane / 4 * 4 + i % 4);
#pragma unroll
      for (int first = 0; first < kFinished; first += kTogether) {
        // Given all at once, the compiler spills, and stores only at the end. A check's branch
        // prevents that, and so does this one, which is never taken.
        if (P::kChecked == 0 && first > 0 && i32(a.blocks) == -first) break;
        OverflowCheck<kTogether * P::kChecked> check;
#pragma unroll
        for (int i = 0; i < kFinished; ++i) {
          if (i >= fetched_before(first) && i < fetched_before(first + kTogether))
            fetched[i] = fetch(i);
        }
#pragma unroll
        for (int i = first; i < lesser(first + kTogether, kFinished); ++i) {
          const Place place = place_of(warp, i);
          fetched[i].line = own_lines[i % kLines];
          if (i % kStacked == 0) own_columns = from_lane(columns, 4 * place.run + lane % 4);
          Sum values[8];
          if constexpr (P::kSplitK > 1) {
            add_received(place, values);
          } else {
            pick_run(sums, i % kRows, i / kRows, values);
          }
          if constexpr (!P::kPermutedB) gather_run(values);
          const bool inside =
              !place.spare & (m_of(i) < P::rows(a)) & (P::kWholeColumns || n_of(i) < P::columns(a));
          if constexpr (kHasSequel) {
            uint4 handed;
            P::finish(a, tile.batch, m_of(i), n_of(i), values, own_columns, fetched[i], inside,
                      check, handed);
            Sequel::take(exchange(), row_of(place.band), place.run, inside ? handed : uint4{});
          } else {
            P::finish(a, tile.batch, m_of(i), n_of(i), values, own_columns, fetched[i], inside,
                      check);
          }
        }
        check.report(a);
      }
      if constexpr (kHasSequel) {
        Sequel::run(a, exchange(), tile.m / kTileRows, tile.n / P::kTileColumns, group,
                    number + tile_stride() < tiles_);
      }
    }
  }

  const Arguments& a;
  const u8* shared_;
  u32 base_;
  int rank_;
  u32 row_tiles_, column_tiles_, tiles_;
  int first_iteration_, k_iterations_;
};
