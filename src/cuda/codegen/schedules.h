// Which ways of spreading a loop nest over threads are worth timing.
#pragma once

#include "backend/config.h"
#include "cuda/codegen/loops.h"
#include "cuda/device.h"

namespace burnish::cuda {

/// At least one, and the most promising first.
Candidates<Schedule> schedules_for(const Region& nest, const DeviceInfo& device);

/// The best guess among those that spread rows over the whole GPU, if the nest can be.
std::optional<Schedule> split_schedule_for(const Region& nest, const DeviceInfo& device);

/// 1 at the sizes where `schedule` would leave a few threads walking long rows, and else 0.
Size starves_gpu(const Region& nest, const Schedule& schedule, const DeviceInfo& device);

}  // namespace burnish::cuda
