#include "build_progress.h"

namespace burnish::compat {
namespace {

constexpr const char* kWholeBuild = "Building engine";

}  // namespace

BuildProgress::BuildProgress(nv::IProgressMonitor* monitor) : monitor_(monitor) {
  if (monitor_ != nullptr) monitor_->phaseStart(kWholeBuild, nullptr, 1);
}

BuildProgress::~BuildProgress() {
  end_phase();
  if (monitor_ != nullptr) monitor_->phaseFinish(kWholeBuild);
}

void BuildProgress::report(std::string_view phase, size_t done, size_t total) {
  check();
  if (monitor_ == nullptr || total == 0) return;
  if (phase != phase_ || total != total_ || done < done_) {
    end_phase();
    phase_ = phase;
    done_ = 0;
    total_ = total;
    monitor_->phaseStart(phase_.c_str(), kWholeBuild, static_cast<int32_t>(total));
  }
  for (; done_ < done && !stopped_; ++done_)
    stopped_ = !monitor_->stepComplete(phase_.c_str(), static_cast<int32_t>(done_));
  check();
}

void BuildProgress::complete() {
  check();
  end_phase();
  stopped_ = monitor_ != nullptr && !monitor_->stepComplete(kWholeBuild, 0);
  check();
}

void BuildProgress::end_phase() {
  if (!phase_.empty()) monitor_->phaseFinish(phase_.c_str());
  phase_.clear();
}

void BuildProgress::check() const {
  stop_if_wanted();
  if (stopped_) throw Error("the progress monitor stopped the build");
}

}  // namespace burnish::compat
