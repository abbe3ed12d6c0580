#pragma once

#include <vector>

#include "tuner/search_space.h"

// What the kernels' cost models say is worth measuring.
namespace tilewright::tuner {

// For each kernel that has a cost model, the few configs that it expects most of. They come from a sample of the space,
// so a large one costs no more than a small one.
std::vector<Config> shortlist(const SearchSpace& space);

// The neighbours of `config`, without those that are expected to take far longer. The adjacent ones come first, and
// among those the cheapest.
std::vector<Config> promising_neighbours(const SearchSpace& space, const Config& config, int64_t reach = kLargestSize);

}  // namespace tilewright::tuner
