#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tilewright {

constexpr size_t kLargestFile = size_t{1} << 30;

// These throw an `io` error that names the file and the cause, or `invalid_input` if it has more than `max_bytes`.
std::string read_file(const std::filesystem::path& path, size_t max_bytes = kLargestFile);
// As read_file, for UTF-8 text that people edit: drops a byte-order mark, and refuses a zero byte, as UTF-16 has.
std::string read_text_file(const std::filesystem::path& path, size_t max_bytes = kLargestFile);
// Creates missing folders. A reader sees the old file or the whole new one, never a part.
void write_file_atomically(const std::filesystem::path& path, std::string_view contents);
// Whether this process may create files in the folder, or else create the folder. It creates nothing.
bool is_writable_folder(const std::filesystem::path& folder);

}  // namespace tilewright
