#pragma once

#include <filesystem>
#include <string>

// What the environment says about the hub, read as Hugging Face's own client reads it.
namespace tilewright {

// Throws `io` if neither a variable nor a home folder names a place.
std::filesystem::path hub_cache();
// Empty if there is none to send.
std::string hub_token();
// The variable that forbids asking the hub, or else null.
const char* offline_variable();
// Whether the variable is 1, true, yes or on.
bool is_switched_on(const char* variable);

// Empty if there is no such file.
std::string read_trimmed(const std::filesystem::path& path);

}  // namespace tilewright
