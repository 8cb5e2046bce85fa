#include "burnish/memory_check.h"

#include <atomic>
#include <cstring>

#include "cpu/threads.h"
#include "cuda/memory_check.h"

namespace burnish {
namespace {

/// A warp takes one, and must end soon, since a run's blocks may be waiting for its place.
constexpr size_t kCheckedPieceBytes = size_t{4} << 10U;

uint64_t sum_of(const checksum::Piece& piece) {
  const auto whole = static_cast<unsigned>(piece.bytes / 16);
  uint64_t sum = piece.bytes % 16 != 0 ? checksum::term_at(piece, whole) : 0;
#pragma omp simd reduction(+ : sum)
  for (unsigned position = 0; position < whole; ++position) {
    const auto part = [&](size_t number) {
      unsigned bits = 0;
      std::memcpy(&bits, piece.address + (size_t{position} * 16) + (number * 4), sizeof bits);
      return bits;
    };
    sum += checksum::term(position, part(0), part(1), part(2), part(3));
  }
  return sum;
}

void for_each_in_parallel(std::span<checksum::Piece> pieces, const auto& visit) {
  constexpr double kCyclesForAPiece = kCheckedPieceBytes / 4.0;
  const int threads = cpu::threads_for(kCyclesForAPiece * static_cast<double>(pieces.size()));
  cpu::parallel_for(std::ssize(pieces), threads, [&](int64_t first, int64_t last) {
    for (int64_t number = first; number < last; ++number) visit(pieces[number]);
  });
}

std::vector<checksum::Piece> pieces_at(Location location,
                                       std::span<const MemoryCheck::Stretch> stretches) {
  std::vector<checksum::Piece> pieces;
  std::vector<const unsigned char*> addresses;
  for (const MemoryCheck::Stretch& stretch : stretches) {
    if (stretch.location != location) continue;
    const size_t bytes = stretch.contents.size();
    for (size_t start = 0; start < bytes; start += kCheckedPieceBytes) {
      pieces.push_back({reinterpret_cast<const unsigned char*>(&stretch.contents[start]),
                        std::min(kCheckedPieceBytes, bytes - start), 0});
      addresses.push_back(static_cast<const unsigned char*>(stretch.address) + start);
    }
  }
  for_each_in_parallel(pieces, [&](checksum::Piece& piece) {
    piece.sum = sum_of(piece);
    piece.address = addresses[&piece - pieces.data()];
  });
  return pieces;
}

}  // namespace

struct MemoryCheck::Impl {
  std::vector<checksum::Piece> on_host;
  std::optional<cuda::GpuMemoryCheck> on_gpu;
};

MemoryCheck::MemoryCheck(std::span<const Stretch> stretches, std::optional<int> gpu)
    : impl_(std::make_shared<Impl>()) {
  impl_->on_host = pieces_at(Location::host, stretches);
  const std::vector<checksum::Piece> on_gpu = pieces_at(Location::device, stretches);
  if (on_gpu.empty()) return;
  if (!gpu) throw Error("some of the memory to check is on a GPU", "say which");
  impl_->on_gpu.emplace(*gpu, on_gpu);
}

bool MemoryCheck::is_unchanged() const {
  std::atomic<bool> has_changed = impl_->on_gpu && impl_->on_gpu->has_found_a_change();
  if (impl_->on_host.empty()) return !has_changed;
  for_each_in_parallel(impl_->on_host, [&](const checksum::Piece& piece) {
    if (sum_of(piece) != piece.sum) has_changed = true;
  });
  return !has_changed;
}

bool MemoryCheck::before_run(void* stream) const {
  return !impl_->on_gpu || impl_->on_gpu->before_run(stream);
}

bool MemoryCheck::after_run(void* stream, std::span<const std::span<std::byte>> outputs,
                            bool was_idle) const {
  return !impl_->on_gpu || impl_->on_gpu->after_run(stream, outputs, was_idle);
}

bool MemoryCheck::take_spoiled() const { return impl_->on_gpu && impl_->on_gpu->take_spoiled(); }

}  // namespace burnish
