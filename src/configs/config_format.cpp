#include "configs/config_format.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <list>
#include <map>

#include "support/error.h"
#include "support/files.h"
#include "support/folder_lock.h"
#include "support/json/text.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

constexpr int kFormat = 1;

// docs/config.schema.json states the same rules, and a test holds the two together.
class Reader {
 public:
  explicit Reader(const ConfigFile& file) : text_(file.text(), file.name()) {
    const Json& format = required(root(), "format");
    if (const int number = whole_number("format", format); number != kFormat) {
      text_.reject(format,
                   fmt::format("it is in format {}, and this version of Tilewright reads format {}", number, kFormat));
    }
    if (!entries().is_array()) text_.reject_value("entries", entries(), "an array");
  }

  const Json& root() const { return text_.root(); }
  const Json& entries() const { return required(root(), "entries"); }

  TunedEntry read(const Json& json) const {
    if (!json.is_object()) text_.reject_value("an entry", json, "an object");
    TunedEntry entry{.problem = text("problem", required(json, "problem")), .line = text_.line_of(json)};
    entry.config = {to_lower(text("kernel", required(json, "kernel"))), params(required(json, "params"))};
    for (const auto& field : json.items()) {
      const std::string& name = field.key();
      if (name == "revision") entry.revision = whole_number(name, field.value());
      if (name == "time_us") entry.time_us = microseconds(name, field.value());
      if (name == "default_us") entry.default_us = microseconds(name, field.value());
      if (name == "compiler") entry.compiler = text(name, field.value());
    }
    return entry;
  }

 private:
  const Json& required(const Json& object, const char* name) const {
    if (!object.contains(name)) text_.reject(object, fmt::format("\"{}\" is missing", name));
    return object.at(name);
  }

  int whole_number(std::string_view name, const Json& value) const {
    const double number = value.is_number() ? value.get<double>() : NAN;
    if (number != std::floor(number) || std::abs(number) > std::numeric_limits<int>::max()) {
      text_.reject_value(name, value, "a whole number below 2^31");
    }
    return static_cast<int>(number);
  }

  std::string text(std::string_view name, const Json& value) const {
    if (!value.is_string()) text_.reject_value(name, value, "a string");
    return std::string(trim(value.get_ref<const std::string&>()));
  }

  double microseconds(std::string_view name, const Json& value) const {
    if (!value.is_number() || value.get<double>() < 0) text_.reject_value(name, value, "a number of microseconds");
    return value.get<double>();
  }

  Params params(const Json& object) const {
    if (!object.is_object()) text_.reject_value("params", object, "an object");
    Params params;
    for (const auto& item : object.items()) {
      if (!params.emplace(to_lower(trim(item.key())), whole_number(item.key(), item.value())).second) {
        text_.reject(item.value(), fmt::format("{} is given twice", in_quotes(item.key())));
      }
    }
    return params;
  }

  JsonText text_;
};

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
    const Reader reader(file);
    for (const Json& json : reader.entries()) {
      const TunedEntry entry = reader.read(json);
      append({entry, rivalry_of(entry), spell(json)});
    }
    for (const auto& field : reader.root().items()) {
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

std::vector<TunedEntry> read_entries(const ConfigFile& file) {
  const Reader reader(file);
  std::vector<TunedEntry> entries;
  entries.reserve(reader.entries().size());
  for (const Json& json : reader.entries()) entries.push_back(reader.read(json));
  return entries;
}

void store_entry(const fs::path& path, const TunedEntry& entry, std::string_view label) {
  if (!std::isfinite(entry.time_us + entry.default_us) || std::min(entry.time_us, entry.default_us) < 0) {
    fail(ErrorKind::invalid_input, "the times of {} are negative or not finite", entry.problem);
  }
  const FolderLock lock(path.parent_path());
  Document document = Document::at(path, same_line);
  if (!label.empty()) document.set_if_absent("label", std::string(label));
  document.put({entry, same_line(entry), spell(write_entry(entry))});
  document.write(path);
}

MergeCounts merge_entries(const ConfigFile& from, const fs::path& into, const Rivalry& rivalry_of) {
  const Document source(from, rivalry_of);
  const FolderLock lock(into.parent_path());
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
