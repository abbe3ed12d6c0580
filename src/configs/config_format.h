#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "configs/config_folder.h"
#include "core/config.h"

// Reads and writes config files, as docs/tuning.md describes them. A file that is damaged or in a newer format is an
// `invalid_input` error that names the file and the cause, and is never written to. Writes are atomic, take turns with
// other processes, and keep every field and entry that they don't replace.
namespace tilewright {

struct TunedEntry {
  std::string problem;
  Config config;
  int revision = 0;  // of the kernel
  double time_us = 0;
  double default_us = 0;
  std::string compiler;
};

// In the file's order, which is oldest first.
std::vector<TunedEntry> read_entries(const ConfigFile& file);

// Adds the entry, in place of any for the same problem. `label` is the device's marketing name, or empty.
void store_entry(const std::filesystem::path& path, const TunedEntry& entry, std::string_view label);

struct MergeCounts {
  int added = 0;
  int replaced = 0;
  int kept = 0;  // `into` had an entry that is at least as good
};

// Of two entries for one problem, a later revision of the same kernel wins, or else the faster one.
MergeCounts merge_entries(const ConfigFile& from, const std::filesystem::path& into);

}  // namespace tilewright
