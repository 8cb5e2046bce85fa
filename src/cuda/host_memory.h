#pragma once

namespace burnish::cuda {

/// Whether `address` is in ordinary host memory, which a GPU cannot reach by itself.
bool is_pageable(const void* address);

}  // namespace burnish::cuda
