#include "configs/config_format.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <list>
#include <map>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/file_lock.h"
#include "support/files.h"
#include "support/json/value.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

// For writing, which keeps the order of keys.
using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;

int read_int(const JsonValue& value) {
  constexpr int kMax = std::numeric_limits<int>::max();
  return static_cast<int>(value.integer(-kMax, kMax));
}

std::string read_trimmed(const JsonValue& value) { return std::string(trim(value.text())); }

double read_microseconds(const JsonValue& value) {
  if (!value.is_number() || value.number() < 0) value.refuse("expected a number of microseconds");
  return value.number();
}

// docs/config.schema.json states the same rules, and a test holds the two together.
TunedEntry read_entry(const JsonValue& json) {
  TunedEntry entry{.line = json.line()};
  // By its keys, since a null there is an error.
  for (const std::string& key : json.keys()) {
    if (key == "revision") entry.revision = read_int(json[key]);
    if (key == "time_us") entry.time_us = read_microseconds(json[key]);
    if (key == "default_us") entry.default_us = read_microseconds(json[key]);
    if (key == "compiler") entry.compiler = read_trimmed(json[key]);
  }
  entry.problem = read_trimmed(json["problem"]);
  entry.config.kernel = to_lower(read_trimmed(json["kernel"]));
  const JsonValue params = json["params"];
  for (const std::string& key : params.keys()) {
    const JsonValue value = params[key];
    if (!entry.config.params.emplace(to_lower(trim(key)), read_int(value)).second) {
      value.refuse("it is given twice, in two spellings");
    }
  }
  return entry;
}

std::vector<TunedEntry> parse_entries(const std::string& text, const std::string& name) {
  const JsonValue root = JsonValue::parse_with_lines(text, name);
  if (const int format = read_int(root["format"]); format != kFormat) {
    fail(ErrorKind::invalid_input, "{}, line {}: it is in format {}, and this version of Tilewright reads format {}",
         name, root["format"].line(), format, kFormat);
  }
  const JsonValue list = root["entries"];
  std::vector<TunedEntry> entries(list.size());
  for (size_t i = 0; i < entries.size(); ++i) entries[i] = read_entry(list.item(i));
  return entries;
}

// On one line. Bytes that are not UTF-8 become U+FFFD.
std::string spell(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json write_entry(const TunedEntry& entry) {
  const auto to_nanoseconds = [](double us) { return std::round(us * 1000) / 1000; };
  Json params = Json::object();
  for (const auto& [name, value] : entry.config.params) params[name] = value;
  return {{"problem", entry.problem},
          {"kernel", entry.config.kernel},
          {"revision", entry.revision},
          {"params", params},
          {"time_us", to_nanoseconds(entry.time_us)},
          {"default_us", to_nanoseconds(entry.default_us)},
          {"compiler", entry.compiler}};
}

// A file's contents, to be changed and written back.
class Document {
 public:
  struct Item {
    TunedEntry entry;
    std::string rivalry;
    std::string json;  // with the fields that this version doesn't know
  };

  Document() : fields_{{"format", kFormat}} {}

  Document(const ConfigFile& file, const Rivalry& rivalry_of) {
    const std::string text = file.text();
    const std::vector<TunedEntry> entries = parse_entries(text, file.name());
    const Json root = Json::parse(text);
    for (size_t i = 0; i < entries.size(); ++i) append({entries[i], rivalry_of(entries[i]), spell(root["entries"][i])});
    for (const auto& field : root.items()) {
      if (field.key() != "entries") set_if_absent(field.key(), field.value());
    }
  }

  static Document at(const fs::path& path, const Rivalry& rivalry_of) {
    std::error_code ignored;
    if (fs::status(path, ignored).type() == fs::file_type::not_found) return {};
    return {{.path = path}, rivalry_of};
  }

  const std::list<Item>& items() const { return items_; }
  const Json& fields() const { return fields_; }
  void set_if_absent(const std::string& name, Json value) { fields_.emplace(name, std::move(value)); }

  const Item* newest_rival(const Item& item) const {
    const auto found = rivals_.find(item.rivalry);
    return found == rivals_.end() ? nullptr : &*found->second.back();
  }

  // In place of its rivals.
  void put(const Item& item) {
    for (const auto& rival : std::exchange(rivals_[item.rivalry], {})) items_.erase(rival);
    append(item);
  }

  // An entry to a line, so that a change reads well in a diff.
  void write(const fs::path& path) const {
    std::string contents = "{\n";
    for (const auto& field : fields_.items()) {
      contents += fmt::format("  {}: {},\n", spell(field.key()), spell(field.value()));
    }
    contents += "  \"entries\": [";
    for (const Item& item : items_) contents += (&item == &items_.front() ? "\n    " : ",\n    ") + item.json;
    // Writing to where a link points keeps the link.
    std::error_code error;
    const fs::path target = fs::canonical(path, error);
    write_file_atomically(error ? path : target, contents + "\n  ]\n}\n");
  }

 private:
  void append(const Item& item) { rivals_[item.rivalry].push_back(items_.insert(items_.end(), item)); }

  Json fields_;
  std::list<Item> items_;
  std::map<std::string, std::vector<std::list<Item>::iterator>> rivals_;
};

// A write replaces the file itself, so the lock is on one beside it.
FileLock lock_folder_of(const fs::path& path) {
  return {FileDescriptor::append_to(path.parent_path() / ".lock"), FileLock::Mode::required};
}

bool supersedes(const TunedEntry& entry, const TunedEntry& other) {
  if (entry.config.kernel == other.config.kernel && entry.revision != other.revision) {
    return entry.revision > other.revision;
  }
  // An entry written by hand may have no time.
  return entry.time_us > 0 && (other.time_us == 0 || entry.time_us < other.time_us);
}

}  // namespace

std::string same_line(const TunedEntry& entry) {
  std::string line = to_lower(entry.problem);
  std::erase_if(line, [](char c) { return c == ' ' || c == '\t'; });
  const size_t settings_start = line.find(':') + 1;
  std::vector<std::string_view> settings = split(std::string_view(line).substr(settings_start), ',');
  std::ranges::sort(settings);
  return line.substr(0, settings_start) + join(settings, ",");
}

std::vector<TunedEntry> read_entries(const ConfigFile& file) { return parse_entries(file.text(), file.name()); }

void store_entry(const fs::path& path, const TunedEntry& entry, std::string_view label) {
  if (!std::isfinite(entry.time_us + entry.default_us) || std::min(entry.time_us, entry.default_us) < 0) {
    fail(ErrorKind::invalid_input, "the times of {} are negative or not finite", entry.problem);
  }
  const FileLock lock = lock_folder_of(path);
  Document document = Document::at(path, same_line);
  if (!label.empty()) document.set_if_absent("label", std::string(label));
  document.put({entry, same_line(entry), spell(write_entry(entry))});
  document.write(path);
}

void check_can_store(const fs::path& path) {
  const FileLock lock = lock_folder_of(path);
  Document::at(path, same_line);
}

MergeCounts merge_entries(const ConfigFile& from, const fs::path& into, const Rivalry& rivalry_of) {
  const Document source(from, rivalry_of);
  const FileLock lock = lock_folder_of(into);
  Document document = Document::at(into, rivalry_of);
  for (const auto& field : source.fields().items()) document.set_if_absent(field.key(), field.value());
  MergeCounts counts;
  for (const Document::Item& item : source.items()) {
    // Lookup takes the last of a file's entries for one problem, so that is the one to pass on.
    if (source.newest_rival(item) != &item) continue;
    const Document::Item* rival = document.newest_rival(item);
    if (rival != nullptr && !supersedes(item.entry, rival->entry)) {
      ++counts.kept;
      continue;
    }
    ++(rival == nullptr ? counts.added : counts.replaced);
    document.put(item);
  }
  if (counts.added + counts.replaced > 0) document.write(into);
  return counts;
}

}  // namespace tilewright
