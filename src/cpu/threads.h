// OpenMP threads, and memory that each of them keeps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace burnish::cpu {

int thread_count();

/// How many threads a job deserves that would take one of them about so many cycles.
int threads_for(double cycles);

using RangeTask = void (*)(const void* context, int64_t first, int64_t last);
void run_on_threads(int64_t count, int threads, RangeTask task, const void* context);

/// Calls `task(first, last)` on ranges that cover [0, count). An exception comes back to the
/// caller.
template <class Task>
void parallel_for(int64_t count, int threads, const Task& task) {
  if (count <= 0) return;
  if (threads <= 1 || count == 1) return task(0, count);
  run_on_threads(
      count, threads,
      [](const void* context, int64_t first, int64_t last) {
        (*static_cast<const Task*>(context))(first, last);
      },
      &task);
}

/// Like allocate_host, but on huge pages where that pays.
std::shared_ptr<void> allocate_pages(size_t bytes);

/// Aligned memory that only grows. Growing loses its contents.
class Workspace {
 public:
  template <class T>
  T* reserve(size_t count) {
    if (count * sizeof(T) > capacity_) grow(count * sizeof(T));
    return static_cast<T*>(memory_.get());
  }

 private:
  void grow(size_t bytes);
  std::shared_ptr<void> memory_;
  size_t capacity_ = 0;
};

}  // namespace burnish::cpu
