#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "configs/config_folder.h"
#include "core/config.h"

// Reads and writes config files (docs/reference/configs.md). A file that is damaged or in a newer format is an
// `invalid_input` error that names the file, the line and the cause, and is never written to. Writes are atomic, take
// turns with other processes, and keep every field and entry that they don't replace.
namespace tilewright {

struct TunedEntry {
  std::string problem;
  Config config;
  int revision = 0;  // of the kernel
  double time_us = 0;
  double default_us = 0;
  std::string compiler;
  int line = 0;  // in the file that it was read from
};

// In the file's order, which is oldest first.
std::vector<TunedEntry> read_entries(const ConfigFile& file);

// Adds the entry, in place of any for the same problem. `label` is the device's marketing name, or empty.
void store_entry(const std::filesystem::path& path, const TunedEntry& entry, std::string_view label);
// Throws what store_entry would throw for a folder or a file that can't be written.
void check_can_store(const std::filesystem::path& path);

struct MergeCounts {
  int added = 0;
  int replaced = 0;
  int kept = 0;  // `into` had an entry that is at least as good
};

// Gives the same text for entries of which a file needs only one.
using Rivalry = std::function<std::string(const TunedEntry&)>;
// The rivalry of problem lines that differ only in case, spaces and the order of their keys.
std::string same_line(const TunedEntry& entry);

// Of two rivals, a later revision of the same kernel wins, or else the faster one.
MergeCounts merge_entries(const ConfigFile& from, const std::filesystem::path& into,
                          const Rivalry& rivalry_of = same_line);

}  // namespace tilewright
