#include "hub/hub_settings.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "support/environment.h"
#include "support/error.h"
#include "support/file_descriptor.h"
#include "support/files.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

// Replaces $NAME and ${NAME}, where that variable is set.
std::string with_variables_expanded(std::string text) {
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (size_t sign = text.find('$'); sign != std::string::npos;) {
    const size_t braces = text[sign + 1] == '{' ? 1 : 0;
    const std::string_view rest = std::string_view(text).substr(sign + 1 + braces);
    const std::string name(rest.begin(), std::ranges::find_if_not(rest, is_in_name));
    const bool is_closed = braces == 0 || rest.substr(name.size()).starts_with('}');
    const auto value = is_closed ? environment_variable(name.c_str()) : std::nullopt;
    if (value) text.replace(sign, 1 + name.size() + 2 * braces, *value);
    sign = text.find('$', sign + (value ? value->size() : 1));
  }
  return text;
}

// A .env file or a container's settings leave a tilde and variables in place.
std::optional<fs::path> path_from(const char* variable) {
  auto value = environment_variable(variable);
  if (!value) return std::nullopt;
  if (*value == "~" || value->starts_with("~/")) value->replace(0, 1, "${HOME}");
  return with_variables_expanded(*value);
}

fs::path hub_home() {
  const fs::path cache = xdg_folder("XDG_CACHE_HOME", ".cache");
  return path_from("HF_HOME").value_or(cache.empty() ? cache : cache / "huggingface");
}

}  // namespace

fs::path hub_cache() {
  for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (auto folder = path_from(variable)) return *folder;
  }
  if (hub_home().empty()) fail(ErrorKind::io, "there is no home folder for the hub cache; set HF_HOME");
  return hub_home() / "hub";
}

std::string hub_token() {
  if (is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (const auto token = environment_variable(variable)) return std::string(trim(*token));
  }
  if (const auto file = path_from("HF_TOKEN_PATH")) return read_trimmed(*file);
  return hub_home().empty() ? "" : read_trimmed(hub_home() / "token");
}

const char* offline_variable() {
  const char* variable = environment_variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
  return is_switched_on(variable) ? variable : nullptr;
}

bool is_switched_on(const char* variable) {
  const std::string value = to_lower(environment_variable(variable).value_or(""));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::string read_trimmed(const fs::path& path) { return is_file(path) ? std::string(trim(read_text_file(path))) : ""; }

}  // namespace tilewright
