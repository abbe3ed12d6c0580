#include "jit/disk_cache.h"

#include <sstream>

#include "core/error.h"
#include "core/files.h"
#include "core/log.h"
#include "core/shared_library.h"
#include "core/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

// The first line of every file. A change of format changes the number, and old files then count as absent.
std::string seal_of(std::string_view payload) { return fmt::format("tilewright-cache 2 {}\n", hash_text(payload)); }

fs::path binaries_folder(const std::string& source_key) { return fs::path("binaries") / source_key; }

fs::path binary_name(const std::string& source_key, const Compiler& compiler) {
  return binaries_folder(source_key) / (hash_text(compiler.identity()) + ".bin");
}

fs::path note_name(std::string_view key) { return fs::path("notes") / hash_text(key); }

// One line of facts, with a tab before each warning, then the code.
std::string serialize(const Binary& binary) {
  std::string facts = fmt::format("{} {} {} {:.6f} {} {}", binary.registers, binary.spill_bytes, binary.least_driver,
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
  if (!(facts >> binary.registers >> binary.spill_bytes >> binary.least_driver >> binary.seconds >> binary.hash)) {
    return std::nullopt;
  }
  std::getline(facts >> std::ws, binary.compiler, '\t');
  for (std::string warning; std::getline(facts, warning, '\t');) binary.warnings.push_back(warning);
  return binary;
}

}  // namespace

std::optional<Binary> DiskCache::read_binary(const std::string& source_key, const Compiler& compiler) const {
  return parse(read(binary_name(source_key, compiler)));
}

std::vector<Binary> DiskCache::read_binaries(const std::string& source_key) const {
  std::vector<Binary> binaries;
  if (folder_.empty()) return binaries;
  const fs::path entry = binaries_folder(source_key);
  for (const fs::path& file : matching_paths(folder_ / entry, "*.bin")) {
    if (auto binary = parse(read(entry / file.filename()))) binaries.push_back(std::move(*binary));
  }
  return binaries;
}

void DiskCache::write_binary(const std::string& source_key, const Compiler& compiler, const Binary& binary) const {
  write(binary_name(source_key, compiler), serialize(binary));
}

std::optional<std::string> DiskCache::read_note(std::string_view key) const { return read(note_name(key)); }

void DiskCache::write_note(std::string_view key, std::string_view text) const { write(note_name(key), text); }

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
    write_file_atomically(folder_ / name, seal_of(payload).append(payload));
  } catch (const Error& error) {
    warn_once("cache " + folder_.string(),
              fmt::format("{}; new kernels stay in memory. TILEWRIGHT_CACHE_DIR names another folder", error.what()));
  }
}

}  // namespace tilewright
