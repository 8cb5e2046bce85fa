// Products and convolutions by 2:4 weights, on Hopper's sparse tensor cores. Only wgmma's left
// operand can be sparse, so the weights take that place and the sums come out transposed.
//
// Blocks are persistent. One thread fills a ring of stages, each with 128 bytes of every row's
// depth and the packed weights for them. A warpgroup takes 128 columns of all of a tile's rows. The
// two of them lie side by side, or ping-pong: they take tiles in turns, so that one's epilogue
// hides behind the other's products. Two blocks side by side may each load half of the data for
// both. No block waits for one outside its cluster.
#pragma once

#include "fragments.cuh"
#include "hopper.cuh"
#include "shared_memory.cuh"

template <class P, class Arguments>
class SparseWgmma {
  using Index = typename P::Index;
  using Sum = typename P::Sum;
  using Layout = SparseWgmmaLayout<int>;
  static constexpr int kPanels = P::kPingPong ? 1 : 2, kColumns = kPanels * Layout::kPanelColumns;
  static constexpr Layout kLayout{P::kRows, kPanels, P::kElementBytes, P::kStages};
  static constexpr int kWarps = 8;
  /// For each of a panel's two products of 64 columns.
  using Sums = Sum[2][P::kRows / 2];
  /// A thread finishes one run of 8 columns in each band of 8 rows, four bands at a time.
  static constexpr int kBands = P::kRows / 8;

  struct Tile {
    int m, n;
  };

 public:
  INLINE SparseWgmma(const Arguments& arguments, const u8* shared)
      : a(arguments),
        base_(aligned_start<Layout::kAlignment>(shared)),
        tiles_down_((P::rows(a) - 1) / P::kRows + 1) {}

  INLINE void run(const TensorMap& data, const u8* weights) const {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (threadIdx.x == 32 * kWarps) {
      asm volatile("prefetch.tensormap [%0];" ::"l"(&data));
      for (int slot = 0; slot < P::kStages; ++slot)
        barrier_init(full(slot), 1), barrier_init(empty(slot), 4 * kPanels * P::kMulticast);
      barrier_init(turn(0), 4), barrier_init(turn(1), 4);
      publish_barriers<P::kMulticast>();
    }
    __syncthreads();
    meet_in_cluster<P::kMulticast>();
    if (warp >= kWarps) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (warp > kWarps || !is_elected()) return;
      produce(data, weights);
      meet_in_cluster<P::kMulticast>();
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      consume(warp);
      meet_in_cluster<P::kMulticast>();
    }
  }

 private:
  // A position counts the slabs that have been through the ring.
  INLINE u32 stage(u32 position) const {
    return base_ + position % P::kStages * kLayout.stage_bytes;
  }
  INLINE u32 full(u32 position) const {
    return base_ + kLayout.barriers + position % P::kStages * 16;
  }
  INLINE u32 empty(u32 position) const { return full(position) + 8; }
  INLINE u32 turn(int group) const { return full(0) + 16 * P::kStages + 8 * group; }
  static INLINE u32 phase(u32 position) { return position / P::kStages & 1; }
  static INLINE int rank() { return blockIdx.x % P::kMulticast; }

  /// Finds the tile that this block takes after `taken` others, if there is one. Tiles go down
  /// strips of rows, so the blocks that run together share both data and weights.
  INLINE bool locate(u32 taken, Tile& tile) const {
    constexpr u32 kStripTiles = 8;
    const u32 all = tiles_down_ * P::kClustersAcross;
    u32 number = (blockIdx.x + taken * a.blocks) / P::kMulticast;
    if (number >= all) return false;
    if (a.backwards) number = all - 1 - number;
    const u32 above = number / (kStripTiles * P::kClustersAcross) * kStripTiles;
    const u32 within = number - above * P::kClustersAcross;
    const u32 height = lesser(kStripTiles, tiles_down_ - above);
    tile = {int(above + within % height) * P::kRows,
            int(within / height * P::kMulticast + rank()) * kColumns};
    return true;
  }

  /// Starts to fill a stage.
  INLINE void load_weights(const u8* weights, const Tile& tile, int slab, u32 position) const {
    barrier_expect_bytes(full(position), kLayout.stage_bytes);
#pragma unroll
    for (int i = 0; i < kPanels; ++i) {
      const i64 panel = tile.n / Layout::kPanelColumns + i;
      load_bytes(stage(position) + kLayout.data_bytes + i * kLayout.panel_bytes,
                 weights + (panel * P::kSlabs + slab) * kLayout.panel_bytes, kLayout.panel_bytes,
                 full(position));
    }
  }

  INLINE void load_data(const TensorMap& map, const Tile& tile, int slab, u32 position) const {
    const int row = rank() * (P::kRows / 2);
    const Coordinates at = P::locate_data(a, 0, tile.m + row, 0, slab);
    if constexpr (P::kIm2col) {
      load_patch<P::kRank>(stage(position), map, full(position), at);
    } else {
      load_tile<P::kRank, P::kMulticast>(stage(position) + row * 128, map, full(position), at);
    }
  }

  INLINE void produce(const TensorMap& data, const u8* weights) const {
    // Weights do not depend on the previous kernel, so they travel while it still runs.
    constexpr u32 kEarly = lesser(P::kStages, P::kSlabs);
    Tile tile;
    locate(0, tile);
#pragma unroll 1
    for (u32 slab = 0; slab < kEarly; ++slab) load_weights(weights, tile, slab, slab);
    await_previous_kernel(a);
    u32 position = 0;
#pragma unroll 1
    for (u32 taken = 0; locate(taken, tile); ++taken) {
#pragma unroll 1
      for (int slab = 0; slab < P::kSlabs; ++slab, ++position) {
        if (position >= kEarly) {
          barrier_await(empty(position), phase(position) ^ 1);
          load_weights(weights, tile, slab, position);
        }
        load_data(data, tile, slab, position);
      }
    }
    // The other block of a pair signals this one's barriers, so this one must outlive the last.
#pragma unroll 1
    for (int i = 0; P::kMulticast > 1 && i < P::kStages; ++i, ++position)
      barrier_await(empty(position), phase(position) ^ 1);
  }

  /// Products read the places of their weights from registers, and ptxas has been seen to lose
  /// such an operand from one turn of a loop to the next. So none is in flight when this returns.
  template <int kSlabs>
  INLINE void multiply_slabs(Sums& sums, int group, u32 position, bool ends_tile) const {
    const u32 own_panel = kLayout.data_bytes + group % kPanels * kLayout.panel_bytes;
    const u32 holder = threadIdx.x % 128 / 4 * kLayout.holders + threadIdx.x % kLayout.holders;
    u32 places[kSlabs][4];
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab, ++position) {
      const u32 panel = stage(position) + own_panel;
      const u64 left = matrix_descriptor<64>(panel);
      const u64 right = matrix_descriptor<128>(stage(position));
      barrier_await(full(position), phase(position));
      load_shared(places[slab], panel + Layout::kValueBytes + 16 * holder);
      wgmma_begin();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int step = i / 2, half = i % 2;
        P::wgmma(sums[half], left + half * Layout::kValueBytes / 32 + 2 * step, right + 4 * step,
                 places[slab][i]);
      }
      wgmma_end();
      if (slab > 0) wgmma_await<1>(), barrier_arrive_in_each<P::kMulticast>(empty(position - 1));
    }
    if (P::kPingPong && ends_tile) barrier_arrive_in_each<1>(turn(1 - group));
    wgmma_await<0>();
    pin_registers(sums[0]), pin_registers(sums[1]);
    barrier_arrive_in_each<P::kMulticast>(empty(position - 1));
  }

  INLINE void multiply(Sums& sums, int group, u32 taken) const {
    constexpr int kTogether = 8, kLast = (P::kSlabs - 1) % kTogether + 1;
    if constexpr (P::kPingPong) barrier_await(turn(group), (taken / 2 & 1) ^ (1 - group));
    pin_registers(sums[0]), pin_registers(sums[1]);
#pragma unroll 1
    for (int slab = 0; slab < P::kSlabs - kLast; slab += kTogether)
      multiply_slabs<kTogether>(sums, group, taken * P::kSlabs + slab, false);
    multiply_slabs<kLast>(sums, group, (taken + 1) * P::kSlabs - kLast, true);
  }

  /// The weights are so ordered that a lane has four neighbouring columns in two rows of each band.
  /// This gives each quad one row instead, and each of its lanes 8 columns.
  static INLINE void transpose_band(const Sums& sums, int band, Sum (&values)[8]) {
    const int lane = threadIdx.x % 32;
    const bool odd = lane & 4;
    const int source = lane % 4 * 8 + (lane & 4) + lane / 8;
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      const Sum* const rows = &sums[column / 2][4 * band + column % 2 * 2];
      const Sum first = __shfl_sync(~0u, odd ? rows[1] : rows[0], source);
      const Sum second = __shfl_sync(~0u, odd ? rows[0] : rows[1], source ^ 4);
      values[column] = odd ? second : first;
      values[4 + column] = odd ? first : second;
    }
  }

  /// The bands whose loads have been asked for when the epilogue comes to band `first`. They take
  /// the registers that finished sums have left.
  static INLINE constexpr int fetched_before(int first) {
    return first == 0 ? P::kEarlyBands : greater(P::kEarlyBands, 4) + P::kFetchPace * (first - 4);
  }

  INLINE void consume(int warp) const {
    const int lane = threadIdx.x % 32, group = warp / 4;
    Tile tile;
#pragma unroll 1
    for (u32 taken = P::kPingPong ? group : 0; locate(taken, tile); taken += 2 / kPanels) {
      const Index n = tile.n + warp % (4 * kPanels) * 32 + lane % 4 * 8;
      const Index near_n = lesser<Index>(n, (P::columns(a) - 1) / 8 * 8);
      const auto m_of = [&](int band) { return Index(tile.m + 8 * band + lane / 4); };
      const auto near_m = [&](int band) { return lesser(m_of(band), P::rows(a) - 1); };

      // What the epilogue reads is asked for before the products, as far as registers allow.
      const auto columns = P::fetch_columns(a, near_n);
      if (taken < 2) await_previous_kernel(a);
      typename P::Rows fetched[kBands];
#pragma unroll
      for (int band = 0; band < P::kEarlyBands; ++band)
        fetched[band] = P::fetch_run(a, 0, near_m(band), near_n);
      // The lanes of a quad have the same rows, and share out the work on them.
      typename P::Line lines[kBands / 4];
#pragma unroll
      for (int i = 0; i < kBands / 4; ++i)
        lines[i] = P::fetch_line(a, 0, near_m(4 * i + lane % 4)), pin_words(lines[i]);

      Sums sums = {};
      multiply(sums, group, taken);

#pragma unroll
      for (int first = 0; first < kBands; first += 4) {
        // The rest of the tile is padding. The branch also keeps the compiler from spilling.
        if (first > 0 && tile.m + 8 * first >= i64(P::rows(a))) break;
#pragma unroll
        for (int band = 0; band < kBands; ++band) {
          if (band >= fetched_before(first) && band < fetched_before(first + 4))
            fetched[band] = P::fetch_run(a, 0, near_m(band), near_n);
        }
        OverflowCheck<4 * P::kChecked> check;
#pragma unroll
        for (int band = first; band < first + 4; ++band) {
          Sum values[8];
          transpose_band(sums, band, values);
          fetched[band].line = from_lane(lines[band / 4], lane / 4 * 4 + band % 4);
          const bool inside = (m_of(band) < P::rows(a)) & (n == near_n);
          P::finish(a, 0, m_of(band), n, values, columns, fetched[band], inside, check);
        }
        check.report(a);
      }
    }
  }

  const Arguments& a;
  u32 base_, tiles_down_;
};
