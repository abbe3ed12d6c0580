#pragma once

#include <array>
#include <bit>
#include <utility>
#include <vector>

#include "plan/kernel.h"

// A kernel's tuning parameters as a struct of ints. Each is listed once, with all the values that it may take:
//
//   struct MatrixConfig {
//     TW_PARAMETER(tile_m, 16, 32, 64);
//     TW_PARAMETER(stages, 2, 3, 4);
//   };
//
// C++20 can't list a struct's members, so each also declares an overload that is found by its line.
#define TW_PARAMETER(name, ...)                                                                                   \
  static ::tilewright::ParameterSpec parameter(::tilewright::OnLine<__LINE__>) { return {#name, {__VA_ARGS__}}; } \
  int name = 0

namespace tilewright {

template <int Line>
struct OnLine {};

// In the order of their declarations, which lie in the first 128 lines of a file.
template <class Typed>
const std::vector<ParameterSpec>& parameters_of() {
  static const std::vector<ParameterSpec> kParameters = []<int... Line>(std::integer_sequence<int, Line...>) {
    std::vector<ParameterSpec> parameters;
    const auto add = [&](auto line) {
      constexpr bool kDeclared = requires { Typed::parameter(line); };
      if constexpr (kDeclared) parameters.push_back(Typed::parameter(line));
      return std::bool_constant<kDeclared>();
    };
    static_assert((decltype(add(OnLine<Line>()))::value + ...) * sizeof(int) == sizeof(Typed),
                  "every member of a config is a TW_PARAMETER");
    (add(OnLine<Line>()), ...);
    return parameters;
  }(std::make_integer_sequence<int, 128>());
  return kParameters;
}

// A parameter that `params` lacks is 0.
template <class Typed>
Typed config_from(const Params& params) {
  std::array<int, sizeof(Typed) / sizeof(int)> values{};
  for (size_t i = 0; i < values.size(); ++i) {
    const auto found = params.find(parameters_of<Typed>()[i].name);
    if (found != params.end()) values[i] = static_cast<int>(found->second);
  }
  return std::bit_cast<Typed>(values);
}

template <class Typed>
Params params_of(const Typed& config) {
  const auto values = std::bit_cast<std::array<int, sizeof(Typed) / sizeof(int)>>(config);
  Params params;
  for (size_t i = 0; i < values.size(); ++i) params.emplace(parameters_of<Typed>()[i].name, values[i]);
  return params;
}

}  // namespace tilewright
