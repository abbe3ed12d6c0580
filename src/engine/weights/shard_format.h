#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "engine/config/parallelism.h"
#include "engine/weights/weight_source.h"

namespace tilewright {

// The format in which the device can hold a rank's shard. Where the shard cuts a block or a group, this has a smaller
// one, at which the scales are repeated. If even the smallest would be cut, it is 16 bits.
DeviceFormat shard_format(const WeightSource& source);

// One format that loses nothing of any of these shards, for an op that takes them all. There may be none.
std::optional<DeviceFormat> common_format(std::span<const WeightSource> sources);

// A rank's columns of a whole matrix. The shards are equal, unless only unequal ones are whole groups and so stay in 4
// bits. Throws as RankGroup::shard does.
Range shard_of_inputs(const WeightSource& source, const RankGroup& group, std::string_view what);

// In a stack of matrices, each begins at a multiple of this many rows.
int64_t row_unit(const tw::Format& format);

}  // namespace tilewright
