#include "tools/cli/options/options.h"

#include <utility>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright::cli {
namespace {

std::string name_in(std::string_view usage) { return std::string(usage.substr(0, usage.find(' '))); }

template <class Number>
Option& add_number(Options& options, std::string_view usage, Number& value, Number min, Number max,
                   std::optional<Number> (*parse)(std::string_view), std::string_view noun, std::string_view help) {
  const auto assign = [&value, min, max, parse, noun, name = name_in(usage)](const std::string& given) {
    const std::optional<Number> number = parse(trim(given));
    if (!number || *number < min || *number > max) {
      fail(ErrorKind::invalid_input, "{} is {}; expected {} from {} to {}", name, in_quotes(given), noun, min, max);
    }
    value = *number;
  };
  // A starting value outside the range stands for "not given".
  const bool has_default = value >= min && value <= max;
  return options.custom(usage, assign, has_default ? fmt::format("{} (default {})", help, value) : std::string(help));
}

}  // namespace

Option& Options::custom(std::string_view usage, std::function<void(const std::string&)> assign, std::string_view help) {
  Option& option = options_.emplace_back();
  option.name = name_in(usage);
  option.value_name = trim(usage.substr(option.name.size()));
  option.help = help;
  option.assign = std::move(assign);
  return option;
}

Option& Options::flag(std::string_view usage, bool& value, std::string_view help) {
  Option& option = custom(usage, [&value](const std::string&) { value = true; }, help);
  option.kind = Option::Kind::flag;
  return option;
}

Option& Options::text(std::string_view usage, std::string& value, std::string_view help) {
  return custom(usage, [&value](const std::string& given) { value = given; }, help);
}

Option& Options::text(std::string_view usage, std::optional<std::string>& value, std::string_view help) {
  return custom(usage, [&value](const std::string& given) { value = given; }, help);
}

Option& Options::texts(std::string_view usage, std::vector<std::string>& values, std::string_view help) {
  Option& option = custom(usage, [&values](const std::string& given) { values.push_back(given); }, help);
  option.kind = Option::Kind::repeated;
  return option;
}

Option& Options::integer(std::string_view usage, int64_t& value, int64_t min, int64_t max, std::string_view help) {
  return add_number(*this, usage, value, min, max, parse_integer, "a whole number", help);
}

Option& Options::real(std::string_view usage, double& value, double min, double max, std::string_view help) {
  return add_number(*this, usage, value, min, max, parse_real, "a number", help);
}

Option& Options::device(std::string& name) {
  return text("--device D", name, "cuda:N, hip:N, emu:ARCH or cpu (default: the first GPU, or else cpu)");
}

Option& Options::json(bool& value) { return flag("--json", value, "Print one JSON object a line"); }

}  // namespace tilewright::cli
