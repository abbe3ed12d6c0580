#include "support/json/object.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace tilewright {

std::string JsonObject::spell(std::string_view value) {
  // A stream spells a dozen names for each token, and these need no serialiser.
  const auto is_plain = [](unsigned char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(value, is_plain)) return std::string("\"").append(value).append("\"");
  return nlohmann::json(std::string(value)).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string JsonObject::spell(double value) { return nlohmann::json(value).dump(); }

}  // namespace tilewright
