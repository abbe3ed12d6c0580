#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tilewright {

const char* version();

// An empty variable counts as unset.
std::optional<std::string> environment_variable(const char* name);

// The folder that the XDG `variable` names, or else `under_home` in the home folder. Empty if there is no home.
std::filesystem::path xdg_folder(const char* variable, const char* under_home);

// Both are empty if neither their variable nor a home folder names a place.
std::filesystem::path default_cache_folder();
std::filesystem::path default_config_folder();

}  // namespace tilewright
