// The host includes this too.
#pragma once

/// What a later kernel will read, and this one asks into the L2 cache. A multiple of 16 bytes.
struct NextWeights {
  const void* start;
  unsigned bytes;
  unsigned experiment;
};
