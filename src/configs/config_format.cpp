#include "configs/config_format.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "configs/folder_lock.h"
#include "core/error.h"
#include "core/files.h"
#include "core/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::invalid_input, format, std::forward<Args>(args)...);
}

// Finds what the parser would let pass: a repeated key, of which it keeps the last, and nesting so deep that copying or
// writing the document would overflow the stack.
class StrictSyntax final : public nlohmann::json_sax<Json> {
 public:
  bool key(std::string& name) override {
    if (!open_.back().insert(name).second) reject("{} is given twice in one object", in_quotes(name));
    return true;
  }
  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view message = error.what();
    reject("{}", printable(message.substr(message.find("] ") + 2)));
  }
  bool start_object(size_t) override { return open(); }
  bool start_array(size_t) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(Json::binary_t&) override { return true; }

 private:
  bool open() {
    constexpr size_t kDeepest = 64;
    if (open_.size() == kDeepest) reject("it is nested more than {} deep", kDeepest);
    open_.emplace_back();
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> open_;
};

std::string spell(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

[[noreturn]] void reject_value(std::string_view name, const Json& value, std::string_view expected) {
  reject("{} is {}; expected {}", printable(name), in_quotes(spell(value)), expected);
}

const Json& required(const Json& object, const char* name) {
  if (!object.contains(name)) reject("\"{}\" is missing", name);
  return object.at(name);
}

int whole_number(std::string_view name, const Json& value) {
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (number != std::floor(number) || std::abs(number) > std::numeric_limits<int>::max()) {
    reject_value(name, value, "a whole number below 2^31");
  }
  return static_cast<int>(number);
}

std::string text(std::string_view name, const Json& value) {
  if (!value.is_string()) reject_value(name, value, "a string");
  return std::string(trim(value.get_ref<const std::string&>()));
}

double microseconds(const Json& entry, const char* name) {
  const Json value = entry.value(name, Json(0));
  if (!value.is_number() || value.get<double>() < 0) reject_value(name, value, "a number of microseconds");
  return value.get<double>();
}

Params read_params(const Json& object) {
  if (!object.is_object()) reject_value("params", object, "an object");
  Params params;
  for (const auto& item : object.items()) {
    if (!params.emplace(to_lower(trim(item.key())), whole_number(item.key(), item.value())).second) {
      reject("{} is given twice", in_quotes(item.key()));
    }
  }
  return params;
}

TunedEntry read_entry(const Json& entry) {
  if (!entry.is_object()) reject_value("it", entry, "an object");
  TunedEntry result;
  result.problem = text("problem", required(entry, "problem"));
  result.config.kernel = to_lower(text("kernel", required(entry, "kernel")));
  result.config.params = read_params(required(entry, "params"));
  result.revision = whole_number("revision", entry.value("revision", Json(0)));
  result.time_us = microseconds(entry, "time_us");
  result.default_us = microseconds(entry, "default_us");
  result.compiler = text("compiler", entry.value("compiler", Json("")));
  return result;
}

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

// Equal for lines that differ only in case and spaces.
std::string identity_of(std::string_view problem) {
  std::string line = to_lower(problem);
  std::erase_if(line, [](char c) { return c == ' ' || c == '\t'; });
  return line;
}

class Document {
 public:
  struct Item {
    TunedEntry entry;
    std::string identity;
    std::string json;  // with the fields that this version doesn't know
  };

  Document() : fields_{{"format", kFormat}} {}

  explicit Document(const ConfigFile& file) {
    const std::string contents = file.text();
    try {
      parse(contents);
    } catch (const Error& error) {
      reject("{}: {}", file.name(), error.what());
    }
  }

  static Document at(const fs::path& path) {
    std::error_code ignored;
    return fs::status(path, ignored).type() == fs::file_type::not_found ? Document() : Document({.path = path});
  }

  static Item item_of(const Json& json) {
    const TunedEntry entry = read_entry(json);
    return {entry, identity_of(entry.problem), spell(json)};
  }

  const std::vector<Item>& items() const { return items_; }
  const Json& fields() const { return fields_; }
  void set_if_absent(const std::string& name, Json value) { fields_.emplace(name, std::move(value)); }

  const Item* newest_like(const Item& item) const {
    const auto found = std::ranges::find(items_.rbegin(), items_.rend(), item.identity, &Item::identity);
    return found == items_.rend() ? nullptr : &*found;
  }

  void put(const Item& item) {
    std::erase_if(items_, [&](const Item& other) { return other.identity == item.identity; });
    items_.push_back(item);
  }

  // An entry to a line, so that a change reads well in a diff.
  void write(const fs::path& path) const {
    std::string contents = "{\n";
    for (const auto& field : fields_.items()) {
      contents += fmt::format("  {}: {},\n", spell(field.key()), spell(field.value()));
    }
    contents += "  \"entries\": [";
    for (const Item& item : items_) contents += (&item == items_.data() ? "\n    " : ",\n    ") + item.json;
    // Writing to where a link points keeps the link.
    std::error_code error;
    const fs::path target = fs::canonical(path, error);
    write_file_atomically(error ? path : target, contents + "\n  ]\n}\n");
  }

 private:
  void parse(const std::string& contents) {
    StrictSyntax syntax;
    Json::sax_parse(contents, &syntax);
    fields_ = Json::parse(contents);
    const int format = whole_number("format", required(fields_, "format"));
    if (format != kFormat)
      reject("it is in format {}, and this version of Tilewright reads format {}", format, kFormat);
    const Json& entries = required(fields_, "entries");
    if (!entries.is_array()) reject_value("entries", entries, "an array");
    for (const Json& entry : entries) {
      try {
        items_.push_back(item_of(entry));
      } catch (const Error& error) {
        reject("entry {}: {}", items_.size() + 1, error.what());
      }
    }
    fields_.erase("entries");
  }

  Json fields_;
  std::vector<Item> items_;
};

bool supersedes(const TunedEntry& entry, const TunedEntry& other) {
  if (entry.config.kernel == other.config.kernel && entry.revision != other.revision) {
    return entry.revision > other.revision;
  }
  // An entry written by hand may have no time.
  return entry.time_us > 0 && (other.time_us == 0 || entry.time_us < other.time_us);
}

}  // namespace

std::vector<TunedEntry> read_entries(const ConfigFile& file) {
  const Document document(file);
  std::vector<TunedEntry> entries;
  entries.reserve(document.items().size());
  for (const Document::Item& item : document.items()) entries.push_back(item.entry);
  return entries;
}

void store_entry(const fs::path& path, const TunedEntry& entry, std::string_view label) {
  if (!std::isfinite(entry.time_us + entry.default_us)) reject("the times of {} are not finite", entry.problem);
  const FolderLock lock(path.parent_path());
  Document document = Document::at(path);
  if (!label.empty()) document.set_if_absent("label", std::string(label));
  document.put(Document::item_of(write_entry(entry)));
  document.write(path);
}

MergeCounts merge_entries(const ConfigFile& from, const fs::path& into) {
  const Document source(from);
  const FolderLock lock(into.parent_path());
  Document document = Document::at(into);
  for (const auto& field : source.fields().items()) document.set_if_absent(field.key(), field.value());
  MergeCounts counts;
  for (const Document::Item& item : source.items()) {
    const Document::Item* rival = document.newest_like(item);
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
