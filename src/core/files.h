#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tilewright {

// These throw an `io` error that names the file and the cause.
std::string read_file(const std::filesystem::path& path);
// As read_file, for text that people edit: drops a byte-order mark and reads UTF-16 as UTF-8.
std::string read_text_file(const std::filesystem::path& path);
// Creates missing folders. A reader sees the old file or the whole new one, never a part.
void write_file_atomically(const std::filesystem::path& path, std::string_view contents);
// Whether this process may create files in the folder, or else create the folder. It creates nothing.
bool is_writable_folder(const std::filesystem::path& folder);

}  // namespace tilewright
