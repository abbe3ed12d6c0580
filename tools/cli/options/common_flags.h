#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <string>
#include <type_traits>

#include "engine/schedule/request.h"
#include "support/error.h"
#include "support/strings.h"
#include "tools/cli/options/chat.h"
#include "tools/cli/options/problems.h"

// The flags that several commands have.
namespace tilewright::cli {

// CLI11's own conversion would read 010 as octal, and let NaN through a range.
template <class Number, class Wide = std::conditional_t<std::is_integral_v<Number>, int64_t, double>>
Number parse_number(std::string_view flag, const std::string& given, std::type_identity_t<Wide> min,
                    std::type_identity_t<Wide> max) {
  std::optional<Wide> number;
  if constexpr (std::is_integral_v<Number>) {
    number = parse_integer(trim(given));
  } else {
    number = parse_real(trim(given));
  }
  if (number && *number >= min && *number <= max) return static_cast<Number>(*number);
  fail(ErrorKind::invalid_input, "{} is {}; expected a {} from {} to {}", flag, in_quotes(given),
       std::is_integral_v<Number> ? "whole number" : "number", min, max);
}

// --help shows the starting value as the default, unless it is out of range, which stands for "not given".
template <class Number, class Wide = std::conditional_t<std::is_integral_v<Number>, int64_t, double>>
CLI::Option* add_number(CLI::App& app, const std::string& names, Number& value, std::type_identity_t<Wide> min,
                        std::type_identity_t<Wide> max, std::string help) {
  if (value >= min && value <= max) help += fmt::format(" (default {})", value);
  const auto assign = [&value, min, max, flag = names.substr(0, names.find(','))](const std::string& given) {
    value = parse_number<Number>(flag, given, min, max);
  };
  return app.add_option_function<std::string>(names, assign, help)->type_name(std::is_integral_v<Number> ? "N" : "X");
}

// CLI11's own binding takes an empty value for none, so `--api-key "$UNSET"` would leave the server open.
CLI::Option* add_optional(CLI::App& app, const std::string& names, std::optional<std::string>& value,
                          const std::string& help);

void add_device_flag(CLI::App& app, std::string& device);
void add_json_flag(CLI::App& app, bool& json);
void add_all_buckets_flag(CLI::App& app, bool& all_buckets);
void add_tier_flag(CLI::App& app, PlanOptions& plan);
void add_config_flag(CLI::App& app, PlanOptions& plan);
void add_problem_flags(CLI::App& app, ProblemOptions& problems);
// In this program's spelling, in SGLang's and in vLLM's. flag_table.h answers for the rest of theirs.
void add_deployment_flags(CLI::App& app, DeploymentOptions& options);
void add_chat_flags(CLI::App& app, ChatFlags& chat);
// The seed is random unless one is given.
void add_sampling_flags(CLI::App& app, Request& request);

}  // namespace tilewright::cli
