// Writing kernels that take several launches, and cutting up their rows and scratch memory.
#pragma once

#include "backend/anchors.h"
#include "cuda/codegen/syntax.h"
#include "cuda/kernel.h"

namespace burnish::cuda {

/// A function of a kernel, whose second parameter is a struct that describes the launch.
struct Entry {
  size_t index = 0;
  int threads = 0;
  int cluster = 1;

  template <class Pass>
  void start(const GeneratedKernel& kernel, const Launch& launch, int64_t blocks,
             const Pass& pass) const {
    kernel.start(launch, {blocks, threads, cluster}, {&pass}, index);
  }
  /// With a thread for each of `count`.
  template <class Pass>
  void start_threads(const GeneratedKernel& kernel, const Launch& launch, int64_t count,
                     const Pass& pass) const {
    start(kernel, launch, ceil_div(count, threads), pass);
  }
};

/// A place in a kernel's scratch memory.
struct ScratchPart {
  Size offset;

  void* in(const Launch& launch) const {
    return static_cast<char*>(launch.scratch) + offset.evaluate(launch.symbols);
  }
};

class CompositeWriter : public ProblemWriter {
 public:
  CompositeWriter(Target& target, const Region& region)
      : ProblemWriter(region), target_(target), region_(region) {}

  int64_t multiprocessors() const { return target_.info().multiprocessors; }

  /// Calls the template of that name. A kernel with one entry may join a wave, so it must be one
  /// launch.
  Entry entry(const char* function, int threads, std::string_view pass);
  ScratchPart scratch(const Size& bytes);

  /// The text that reads an element.
  std::string read(const View& view, const Index& index) const;
  /// Functions of an index along each axis.
  void add_element(std::string_view name, const View& view);
  void add_address(std::string_view name, const View& view);
  /// rows(a), length(a), and element(a, row, position), along the last axis.
  void add_rows(const View& view);
  /// result(a), where it is row-major.
  void add_result();
  /// identity() and combine(x, y).
  void add_combine(Fn fn, DataType type);

  KernelPlan plan(std::string_view header, decltype(KernelPlan::launch) launch) const;
  std::unique_ptr<Kernel> finish(std::string_view header,
                                 decltype(KernelPlan::launch) launch) const;

 private:
  Target& target_;
  const Region& region_;
  std::string definitions_;
  std::vector<const char*> entries_;
  Size scratch_bytes_;
};

/// A function's parameter i0, i1 and so on.
Size parameter(int number, const Size& extent);
Size row_count(const Shape& shape);
/// The element of row i0 that is at i1.
Index row_and_position(const Shape& shape);

/// How many elements of each of these views' rows can be moved at once.
int64_t vector_width(std::initializer_list<View> views);

/// As in kernels/rows.cuh.
struct Split {
  int64_t length = 0;
  int64_t span = 0;
  int64_t parts = 1;
};

/// Into at most `most` parts, but at least one, each a whole number of tiles.
Split split_row(int64_t length, int64_t tile, int64_t most);

}  // namespace burnish::cuda
