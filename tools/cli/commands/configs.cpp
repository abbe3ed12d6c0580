#include <algorithm>
#include <map>

#include "support/environment.h"
#include "support/error.h"
#include "tools/cli/command.h"
#include "tools/cli/report/output.h"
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

class ConfigsCommand final : public Command {
 public:
  std::string_view summary() const override { return "Lists, validates and merges folders of tuned configs"; }

  void declare(Options& options) override {
    options.text("ACTION", action_, "list, validate or merge").required = true;
    options.texts("FOLDER", folders_,
                  "Holds DEVICE_KEY/OP.json, or is one such file (default: yours and the built-in)");
    options.text("--into FOLDER", into_, "Where merge writes (default: your folder)");
    options.json(json_);
    options.example("list");
    options.example("validate tuned_configs");
    options.example("merge from_node_1 from_node_2 --into tuned_configs");
  }

  ExitStatus run() override {
    if (action_ == "merge") return merge();
    if (action_ != "list" && action_ != "validate") {
      fail(ErrorKind::invalid_input, "unknown action {}; expected list, validate or merge", in_quotes(action_));
    }
    if (into_) fail(ErrorKind::invalid_input, "--into is for `configs merge`");
    return inspect(action_ == "validate");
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
    const std::vector<ConfigFile> files = folders_.empty() ? own_and_shipped_files() : files_in_named_folders(folders_);
    std::map<Standing, int> counts;
    const int bad_files = for_each_file(files, [&](const ConfigFile& file) {
      std::vector<AuditedEntry> entries = tuner::audit(file);
      for (const AuditedEntry& entry : entries) ++counts[entry.standing];
      if (validating) std::erase_if(entries, [](const AuditedEntry& entry) { return entry.standing == Standing::ok; });
      if (!json_) return print_entries(file, entries);
      for (const AuditedEntry& entry : entries) print_json(file, entry);
    });
    print_note(fmt::format("Files: {} read, {} unusable. Entries: {} ok, {} stale, {} invalid.",
                           files.size() - bad_files, bad_files, counts[Standing::ok], counts[Standing::stale],
                           counts[Standing::invalid]));
    const bool faulty = bad_files + counts[Standing::invalid] > 0;
    return validating && faulty ? ExitStatus::failure : ExitStatus::success;
  }

  ExitStatus merge() const {
    if (folders_.empty()) fail(ErrorKind::invalid_input, "name the folders to merge from: configs merge FOLDER...");
    const fs::path into = into_ ? fs::path(*into_) : default_config_folder();
    const int bad_files = for_each_file(files_in_named_folders(folders_), [&](const ConfigFile& file) {
      const Rivalry rivalry = tuner::rivalry_in(file);
      const fs::path path = config_path(into, file.device_key, file.op);
      const MergeCounts counts = merge_entries(file, path, rivalry);
      if (json_) {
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

  std::string action_;
  std::vector<std::string> folders_;
  std::optional<std::string> into_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> configs_command() { return std::make_unique<ConfigsCommand>(); }

}  // namespace tilewright::cli
