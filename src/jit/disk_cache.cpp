#include "jit/disk_cache.h"

#include <unistd.h>

#include <sstream>

#include "support/error.h"
#include "support/files.h"
#include "support/log.h"
#include "support/shared_library.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

// The first line of every file. A change of format changes the number, and old files then count as absent.
std::string seal_of(std::string_view payload) { return fmt::format("tilewright-cache 2 {}\n", hash_text(payload)); }

std::string sealed(std::string_view payload) { return seal_of(payload).append(payload); }

fs::path binaries_folder(const std::string& source_key) { return fs::path("binaries") / source_key; }

fs::path note_name(std::string_view key) { return fs::path("notes") / hash_text(key); }

// One line of facts, with a tab before each warning, then the code.
std::string serialize(const Binary& binary) {
  std::string facts = fmt::format("{} {} {} {:.6f} {} {}", binary.registers, binary.spill_bytes, binary.min_driver,
                                  binary.seconds, binary.hash, printable(binary.compiler));
  for (const std::string& warning : binary.warnings) facts += '\t' + printable(warning);
  return facts + '\n' + binary.code;
}

std::optional<Binary> parse(const std::optional<std::string>& payload) {
  const size_t line_end = payload ? payload->find('\n') : std::string::npos;
  if (line_end == std::string::npos) return std::nullopt;
  Binary binary{.code = payload->substr(line_end + 1), .from_cache = true};
  std::istringstream facts(payload->substr(0, line_end));
  facts.imbue(std::locale::classic());
  if (!(facts >> binary.registers >> binary.spill_bytes >> binary.min_driver >> binary.seconds >> binary.hash)) {
    return std::nullopt;
  }
  std::getline(facts >> std::ws, binary.compiler, '\t');
  for (std::string warning; std::getline(facts, warning, '\t');) binary.warnings.push_back(warning);
  return binary;
}

}  // namespace

std::optional<Binary> DiskCache::read_binary(const std::string& source_key, const Compiler& compiler) const {
  return read_binary_at(name_of_binary(source_key, compiler));
}

std::optional<Binary> DiskCache::read_binary_at(const fs::path& name) const {
  std::optional<Binary> binary = parse(read(name));
  if (binary) binary->cache_name = name;
  return binary;
}

std::string DiskCache::name_of_binary(const std::string& source_key, const Compiler& compiler) {
  return binaries_folder(source_key) / (hash_text(compiler.identity()) + ".bin");
}

std::vector<Binary> DiskCache::read_binaries(const std::string& source_key) const {
  std::vector<Binary> binaries;
  if (folder_.empty()) return binaries;
  const fs::path entry = binaries_folder(source_key);
  for (const fs::path& file : matching_paths(folder_ / entry, "*.bin")) {
    if (auto binary = read_binary_at(entry / file.filename())) binaries.push_back(std::move(*binary));
  }
  return binaries;
}

void DiskCache::write_binary(const Binary& binary) const { write(binary.cache_name, serialize(binary)); }

void DiskCache::import_binary(const Binary& binary) const {
  write_file_atomically(folder_ / binary.cache_name, sealed(serialize(binary)));
}

fs::path DiskCache::path_of_note(std::string_view key) const {
  return folder_.empty() ? folder_ : folder_ / note_name(key);
}

std::optional<std::string> DiskCache::read_note(std::string_view key) const { return read(note_name(key)); }

void DiskCache::write_note(std::string_view key, std::string_view text) const {
  // A deployment's cache is read-only on purpose, and a verdict that isn't kept costs only one more self-check.
  if (!is_read_only()) write(note_name(key), text);
}

bool DiskCache::is_read_only() const {
  constexpr fs::perms kWrite = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  std::error_code error;
  const fs::file_status status = fs::status(folder_, error);
  if (!fs::is_directory(status)) return false;
  return (status.permissions() & kWrite) == fs::perms::none || access(folder_.c_str(), W_OK) != 0;
}

std::optional<std::string> DiskCache::read(const fs::path& name) const {
  const fs::path path = folder_ / name;
  std::error_code missing;
  if (folder_.empty() || !fs::is_regular_file(path, missing)) return std::nullopt;
  try {
    const std::string contents = read_file(path);
    std::string payload = contents.substr(contents.find('\n') + 1);
    if (contents.starts_with(seal_of(payload))) return payload;
    log_at(LogLevel::info, "ignoring the damaged cache entry {}", printable(path.string()));
  } catch (const Error& error) {
    log_at(LogLevel::info, "ignoring a cache entry: {}", error.what());
  }
  return std::nullopt;
}

void DiskCache::write(const fs::path& name, std::string_view payload) const {
  if (folder_.empty()) return;
  try {
    if (is_read_only()) fail(ErrorKind::io, "cannot write {}: it is read-only", printable(folder_.string()));
    write_file_atomically(folder_ / name, sealed(payload));
  } catch (const Error& error) {
    warn_once("cache " + folder_.string(),
              fmt::format("{}; new kernels stay in memory. TILEWRIGHT_CACHE_DIR names another folder", error.what()));
  }
}

std::string pack(const Binary& binary) { return binary.cache_name + '\n' + serialize(binary); }

Binary unpack(const std::string& bytes) {
  const size_t line_end = bytes.find('\n');
  std::optional<Binary> binary = parse(bytes.substr(line_end + 1));
  if (!binary) fail(ErrorKind::internal, "a compiler's process sent no binary");
  binary->cache_name = bytes.substr(0, line_end);
  binary->from_cache = false;
  return std::move(*binary);
}

}  // namespace tilewright
