#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "configs/config_format.h"

namespace tilewright::tuner {

// A stale entry names a kernel or a parameter that this version lacks. An invalid one could not have been tuned.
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

}  // namespace tilewright::tuner
