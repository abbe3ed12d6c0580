#include "tools/cli/options/lengths.h"

#include <cmath>
#include <utility>

#include "core/problem.h"
#include "support/error.h"
#include "support/strings.h"

namespace tilewright::cli {

std::optional<int64_t> parse_length(std::string_view text) {
  constexpr std::pair<std::string_view, int> kUnits[] = {{"k", 1000},     {"m", 1'000'000}, {"K", 1 << 10},
                                                         {"Ki", 1 << 10}, {"M", 1 << 20},   {"Mi", 1 << 20}};
  text = trim(text);
  for (const auto& [suffix, unit] : kUnits) {
    if (!text.ends_with(suffix)) continue;
    const std::string_view digits = text.substr(0, text.size() - suffix.size());
    if (digits.find_first_not_of(unit % 1000 == 0 ? "0123456789." : "0123456789") != std::string_view::npos) break;
    const std::optional<double> count = parse_real(digits);
    if (!count || *count > kLargestSize) break;
    return std::llround(*count * unit);
  }
  return parse_integer(text);
}

int64_t read_length(std::string_view flag, const std::string& given, std::string_view alternative) {
  const std::optional<int64_t> length = parse_length(given);
  if (length && *length >= 1 && *length <= kLargestSize) return *length;
  fail(ErrorKind::invalid_input, "{} is {}; expected a whole number from 1 to {}, such as 32768, 32K or 32.768k{}",
       flag, in_quotes(given), kLargestSize, alternative);
}

}  // namespace tilewright::cli
