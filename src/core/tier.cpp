#include "core/tier.h"

#include <array>
#include <vector>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace {

using enum Feature;

constexpr std::array<TierTraits, 4> kTiers{{
    {Tier::hopper, "hopper", {tma, wgmma, clusters}, true},
    {Tier::matrix, "matrix", {mma}},
    {Tier::portable, "portable", {simt}},
    {Tier::simd, "simd", {host_simd}},
}};

}  // namespace

std::span<const TierTraits> all_tiers() { return kTiers; }

const TierTraits& traits_of(Tier tier) { return kTiers.at(static_cast<size_t>(tier)); }

std::string_view name_of(Tier tier) { return traits_of(tier).name; }

Tier parse_tier(std::string_view name) {
  std::vector<std::string_view> names;
  for (const TierTraits& traits : kTiers) {
    if (traits.name == to_lower(name)) return traits.tier;
    names.push_back(traits.name);
  }
  fail(ErrorKind::invalid_input, "unknown tier {}; expected one of {}", in_quotes(name), join(names, ", "));
}

}  // namespace tilewright
