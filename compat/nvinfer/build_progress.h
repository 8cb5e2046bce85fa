#pragma once

#include "common.h"

namespace burnish::compat {

/// One build's progress, as a monitor hears of it: a phase that holds each of burnish's in turn.
/// Every phase that starts is finished, however the build ends.
class BuildProgress {
 public:
  /// `monitor` may be null.
  explicit BuildProgress(nv::IProgressMonitor* monitor);
  BuildProgress(const BuildProgress&) = delete;
  BuildProgress& operator=(const BuildProgress&) = delete;
  ~BuildProgress();

  /// Both throw an Error once the build is to stop.
  void report(std::string_view phase, size_t done, size_t total);
  void complete();

 private:
  void end_phase();
  void check() const;

  nv::IProgressMonitor* monitor_;
  std::string phase_;
  size_t done_ = 0;
  size_t total_ = 0;
  bool stopped_ = false;
};

}  // namespace burnish::compat
