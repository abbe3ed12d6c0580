#include <algorithm>
#include <map>

#include "support/environment.h"
#include "support/error.h"
#include "tools/cli/report/output.h"
#include "tools/cli/settings.h"
#include "tuner/audit.h"

namespace tilewright::cli {
namespace {

namespace fs = std::filesystem;
using tuner::AuditedEntry;
using tuner::Standing;

std::vector<ConfigFile> files_in_named_folders(const std::vector<std::string>& folders) {
  std::vector<ConfigFile> files;
  for (const std::string& folder : folders) {
    std::error_code ignored;
    if (fs::is_regular_file(folder, ignored)) {
      files.push_back(config_file_at(folder));
    } else if (fs::is_directory(folder, ignored)) {
      for (ConfigFile& file : config_files_in(folder)) files.push_back(std::move(file));
    } else {
      fail(ErrorKind::invalid_input, "{} is not a folder or a file", in_quotes(folder));
    }
  }
  return files;
}

// Unlike lookup, this fails on a folder that can't be read.
std::vector<ConfigFile> own_and_shipped_files() {
  const fs::path folder = default_config_folder();
  std::vector<ConfigFile> files = folder.empty() ? std::vector<ConfigFile>() : config_files_in(folder);
  for (ConfigFile& file : shipped_config_files()) files.push_back(std::move(file));
  return files;
}

void print_json(const ConfigFile& file, const AuditedEntry& audited) {
  const TunedEntry& entry = audited.entry;
  JsonObject line;
  line.add("file", file.name()).add("key", file.device_key).add("problem", entry.problem);
  line.add("config", entry.config.text()).add("time_us", entry.time_us).add("default_us", entry.default_us);
  line.add("status", name_of(audited.standing)).add("line", entry.line);
  if (!audited.reason.empty()) line.add("reason", audited.reason);
  print_line(line);
}

void print_entries(const ConfigFile& file, const std::vector<AuditedEntry>& entries) {
  if (!entries.empty()) print_line(file.name());
  Table table({{}, {}, {}, {.align = Table::Align::right}, {}, {}, {}});
  for (const auto& [entry, standing, reason] : entries) {
    table.add({"", fmt::format("line {}", entry.line), std::string(name_of(standing)),
               entry.time_us > 0 ? format_time(entry.time_us) : "-", entry.problem, entry.config.text(), reason});
  }
  table.print();
}

class ConfigsCommand {
 public:
  explicit ConfigsCommand(const ConfigsSettings& settings) : settings_(settings) {}

  ExitStatus run() {
    if (settings_.action == "merge") return merge();
    if (settings_.action != "list" && settings_.action != "validate") {
      fail(ErrorKind::invalid_input, "unknown action {}; expected list, validate or merge",
           in_quotes(settings_.action));
    }
    if (settings_.into) fail(ErrorKind::invalid_input, "--into is for `configs merge`");
    return inspect(settings_.action == "validate");
  }

 private:
  // A bad file is reported, and the rest still get their turn. Returns how many were bad.
  template <class Action>
  static int for_each_file(const std::vector<ConfigFile>& files, const Action& action) {
    int bad_files = 0;
    for (const ConfigFile& file : files) {
      try {
        action(file);
      } catch (const Error& error) {
        report_error(error);
        ++bad_files;
      }
    }
    return bad_files;
  }

  ExitStatus inspect(bool validating) const {
    const std::vector<ConfigFile> files =
        settings_.folders.empty() ? own_and_shipped_files() : files_in_named_folders(settings_.folders);
    std::map<Standing, int> counts;
    const int bad_files = for_each_file(files, [&](const ConfigFile& file) {
      std::vector<AuditedEntry> entries = tuner::audit(file);
      for (const AuditedEntry& entry : entries) ++counts[entry.standing];
      if (validating) std::erase_if(entries, [](const AuditedEntry& entry) { return entry.standing == Standing::ok; });
      if (!settings_.json) return print_entries(file, entries);
      for (const AuditedEntry& entry : entries) print_json(file, entry);
    });
    print_note(fmt::format("Files: {} read, {} unusable. Entries: {} ok, {} stale, {} invalid.",
                           files.size() - bad_files, bad_files, counts[Standing::ok], counts[Standing::stale],
                           counts[Standing::invalid]));
    const bool faulty = bad_files + counts[Standing::invalid] > 0;
    return validating && faulty ? ExitStatus::failure : ExitStatus::success;
  }

  ExitStatus merge() const {
    if (settings_.folders.empty()) {
      fail(ErrorKind::invalid_input, "name the folders to merge from: configs merge FOLDER...");
    }
    const fs::path into = settings_.into ? fs::path(*settings_.into) : default_config_folder();
    const int bad_files = for_each_file(files_in_named_folders(settings_.folders), [&](const ConfigFile& file) {
      const Rivalry rivalry = tuner::rivalry_in(file);
      const fs::path path = config_path(into, file.device_key, file.op);
      const MergeCounts counts = merge_entries(file, path, rivalry);
      if (settings_.json) {
        JsonObject line;
        line.add("file", file.name()).add("into", path.string());
        print_line(line.add("added", counts.added).add("replaced", counts.replaced).add("kept", counts.kept));
      } else {
        print_line(fmt::format("{} -> {}: {} added, {} replaced, {} kept", file.name(), printable(path.string()),
                               counts.added, counts.replaced, counts.kept));
      }
    });
    return bad_files == 0 ? ExitStatus::success : ExitStatus::failure;
  }

  const ConfigsSettings& settings_;
};

}  // namespace

ExitStatus run_configs(const ConfigsSettings& settings) { return ConfigsCommand(settings).run(); }

}  // namespace tilewright::cli
