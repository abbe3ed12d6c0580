#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "configs/config_format.h"

namespace tilewright::tuner {

// A stale entry names a kernel or a parameter that this version lacks, or gives way to a later entry for its problem.
// An invalid one could not have been tuned.
enum class Standing { ok, stale, invalid };
std::string_view name_of(Standing standing);

struct AuditedEntry {
  TunedEntry entry;
  Standing standing = Standing::ok;
  std::string reason;
};

// What lookup would make of each entry on the file's own device, which need not be present. Throws, naming the file, if
// it is damaged or lies where no lookup can reach it.
std::vector<AuditedEntry> audit(const ConfigFile& file);

// For merging into the file's place. Lines that spell one problem in two ways are rivals, and an entry that lookup
// would skip is no rival to one that it would take. Throws as `audit` does for a file that no lookup can reach.
Rivalry rivalry_in(const ConfigFile& file);

}  // namespace tilewright::tuner
