// How the tensor-core kernels lay out shared memory, in bytes. The host includes this too, to size
// their launches. Its Int has 64 bits, since it also asks about layouts that are far too large.
#pragma once

/// Stages of A and B; B's kept tiles instead, if any; the sums that split K exchanges, or the
/// results that a sequel is handed; barriers.
template <class Int>
struct WgmmaGemmLayout {
  Int rows, loaded_rows, columns, row_bytes, stages, kept_tiles, split_k, handed_row_bytes;

  /// The period of the widest swizzle.
  static constexpr int kAlignment = 1024;
  /// Barriers take 8 bytes. Each stage has two, and there are four more.
  static constexpr int kBarrierBytes = 256, kMostStages = 12;
  Int a_bytes = (loaded_rows * row_bytes + kAlignment - 1) / kAlignment * kAlignment;
  Int b_bytes = columns * row_bytes;
  Int stage_bytes = a_bytes + (kept_tiles > 0 ? 0 : b_bytes);
  Int exchange_bytes = rows * (split_k > 1 ? columns * 4 : handed_row_bytes);
  Int kept = stages * stage_bytes;
  Int exchange = kept + kept_tiles * b_bytes;
  Int barriers = exchange + exchange_bytes;
  Int total = kAlignment + barriers + kBarrierBytes;
};

/// For each part, stages of data and then codes. The sums take their place later. Then barriers.
template <class Int>
struct PackedWgmmaLayout {
  Int rows, columns, bits, parts, stages;

  static constexpr int kAlignment = 1024;
  Int code_bytes = 8 * bits, data_bytes = rows * 128;
  Int stage_bytes = data_bytes + columns * code_bytes;
  /// In sums. The padding keeps the lanes of a warp in different banks.
  Int sum_pitch = columns + 4;
  Int ring_bytes = stages * stage_bytes, sum_bytes = rows * sum_pitch * 4;
  Int barriers = parts * (ring_bytes > sum_bytes ? ring_bytes : sum_bytes);
  Int total = kAlignment + barriers + parts * stages * 16;
};

/// Stages, each of data and then panels; barriers. A panel has the kept weights of 128 columns,
/// for 128 bytes of the data's rows, and then their places.
template <class Int>
struct SparseWgmmaLayout {
  Int rows, panels, element_bytes, stages;

  static constexpr int kAlignment = 1024, kPanelColumns = 128, kValueBytes = kPanelColumns * 64;
  /// The lanes of a quad that give an instruction its places.
  Int holders = 4 / element_bytes;
  Int data_bytes = rows * 128, panel_bytes = kValueBytes + 32 * holders * 16;
  Int stage_bytes = data_bytes + panels * panel_bytes;
  Int barriers = stages * stage_bytes;
  Int total = kAlignment + barriers + (stages + 1) * 16;
};

/// Stages, each of A and then B. Warps that split the depth later exchange their sums there.
template <class Int>
struct MmaGemmLayout {
  Int rows, columns, row_bytes, stages, warps_deep;

  Int stage_bytes = (rows + columns) * row_bytes;
  Int ring_bytes = stages * stage_bytes;
  Int exchange_bytes = warps_deep > 1 ? 4 * warps_deep* rows* columns : 0;
  Int total = ring_bytes > exchange_bytes ? ring_bytes : exchange_bytes;
};

/// Stages of queries; stages, each of keys and then values; barriers; a note for each stage of
/// queries. Heads come in slabs of 128 bytes.
template <class Int>
struct WgmmaAttentionLayout {
  Int warps, keys, stages, query_stages, depth_bytes, width;

  static constexpr int kAlignment = 1024, kBarrierBytes = 224, kNoteBytes = 16;
  Int depth_slabs = (depth_bytes + 127) / 128, width_slabs = (width + 63) / 64;
  Int query_slab = 16 * warps * 128, key_slab = keys * 128;
  Int query_bytes = depth_slabs * query_slab;
  Int first_stage = query_stages * query_bytes;
  Int stage_bytes = (depth_slabs + width_slabs) * key_slab;
  Int barriers = first_stage + stages * stage_bytes;
  Int notes = barriers + kBarrierBytes;
  Int total = kAlignment + notes + query_stages * kNoteBytes;
};

/// The queries; stages, each of keys and then values.
template <class Int>
struct MmaAttentionLayout {
  Int warps, keys, stages, depth, width, element_bytes;

  /// Heads are padded with zeros to whole products, and rows by 16 bytes against bank conflicts.
  Int padded_depth = (depth + 15) / 16 * 16, padded_width = (width + 15) / 16 * 16;
  Int key_pitch = element_bytes * padded_depth + 16,
      value_pitch = element_bytes * padded_width + 16;
  Int first_stage = 16 * warps * key_pitch;
  Int stage_bytes = keys * (key_pitch + value_pitch);
  Int total = first_stage + stages * stage_bytes;
};
