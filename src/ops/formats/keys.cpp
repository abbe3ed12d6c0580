#include "ops/formats/keys.h"

#include <algorithm>

#include "plan/weight_formats.h"
#include "templates/formats/packed_layout.h"

namespace tilewright::formats {
namespace {

constexpr int64_t kDefaultGroup = 128;

tw::Format with_group(tw::Format format, int64_t group, bool zeros) {
  format.granularity = group == 0 ? tw::Granularity::row : tw::Granularity::group;
  format.group = static_cast<int>(group);
  format.zeros = zeros;
  return format;
}

}  // namespace

std::vector<KeySpec> weight_keys() {
  std::vector<std::string_view> names{"auto"};
  for (const WeightFormat& row : kWeightFormats) names.push_back(row.name);
  return {word_key("weights", "auto", names), size_key("group", 0, "128"), flag_key("zeros")};
}

tw::Format named_format(const Problem& problem) {
  const WeightFormat& row = *find_weight_format(problem.word("weights"));
  return row.takes_group ? with_group(row.format, problem.integer("group"), problem.flag("zeros")) : row.format;
}

Problem::Settings settings_of(const tw::Format& format) {
  for (const WeightFormat& row : kWeightFormats) {
    if (row.takes_group && with_group(row.format, format.group, format.zeros) == format) {
      return {{"weights", row.name}, {"group", format.group}, {"zeros", format.zeros}};
    }
    if (row.format == format) return {{"weights", row.name}};
  }
  return {};
}

void validate_groups(const Problem& problem, std::initializer_list<std::string_view> depths) {
  const std::string& name = problem.word("weights");
  const WeightFormat* row = find_weight_format(name);
  const int64_t asked = problem.integer("group");
  const int64_t group = row != nullptr ? named_format(problem).group : 0;
  if (row == nullptr || !row->takes_group) {
    if (problem.flag("zeros")) problem.refuse(fmt::format("zeros needs weights=int4, but weights is {}", name));
    if (asked != kDefaultGroup && (asked != group || group == 0)) {
      problem.refuse(group != 0 ? fmt::format("group is {}, but {} has groups of {}", asked, name, group)
                                : fmt::format("group needs weights=int4, but weights is {}", name));
    }
  }
  if (group % tw::kMinPackedGroup != 0) {
    problem.refuse(
        fmt::format("group is {}; expected a multiple of {}, or 0 for a whole row", group, tw::kMinPackedGroup));
  }
  for (const std::string_view depth : depths) {
    if (group == 0 || problem.integer(depth) % group == 0) continue;
    problem.refuse(fmt::format("{} is {}, which is not whole groups of {}", depth, problem.integer(depth), group));
  }
}

}  // namespace tilewright::formats
