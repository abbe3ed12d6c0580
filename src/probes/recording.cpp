#include "probes/recording.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/files.h"
#include "support/json/value.h"
#include "support/strings.h"

namespace tilewright {
namespace {

using Json = nlohmann::json;

constexpr int kFormat = 1;
constexpr size_t kDigits = 8;

std::string to_hex(const ProbeWords& words) {
  std::string text;
  for (const uint32_t word : words) text += fmt::format("{:08x}", word);
  return text;
}

ProbeWords read_words(const JsonValue& value, size_t count) {
  const std::string text = value.text();
  if (text.size() != count * kDigits)
    value.refuse(fmt::format("it has {} digits, not {}", text.size(), count * kDigits));
  ProbeWords words(count);
  for (size_t i = 0; i < count; ++i) {
    const char* digits = text.data() + i * kDigits;
    if (std::from_chars(digits, digits + kDigits, words[i], 16).ptr != digits + kDigits) {
      value.refuse(fmt::format("word {} is not hexadecimal", i));
    }
  }
  return words;
}

ProbeRecording parse(const JsonValue& json) {
  if (json["format"].number() != kFormat) json["format"].refuse(fmt::format("expected {}", kFormat));
  const Target target = target_named(json["arch"].text());
  ProbeRecording recording{target.arch, json["device"].text()};
  const std::vector<PrimitiveProbe> probes = probes_for(target);
  for (const std::string& name : json["probes"].keys()) {
    const JsonValue run = json["probes"][name];
    const auto probe = std::ranges::find(probes, name, &PrimitiveProbe::name);
    if (probe == probes.end()) run.refuse(fmt::format("{} has no probe of that name", target.arch));
    recording.runs[name] = {read_words(run["inputs"], probe->input_count()),
                            read_words(run["outputs"], probe->output_count())};
  }
  if (recording.runs.empty()) json["probes"].refuse("it is empty");
  return recording;
}

}  // namespace

ProbeRecording ProbeRecording::read(const std::filesystem::path& path) {
  try {
    return parse(JsonValue::parse(read_text_file(path), "not a recording of probes"));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw Error(ErrorKind::invalid_input, error.what());
    fail(ErrorKind::invalid_input, "{}: {}", printable(path.string()), error.what());
  }
}

void ProbeRecording::write(const std::filesystem::path& path) const {
  Json json{{"format", kFormat}, {"arch", arch}, {"device", device}, {"probes", Json::object()}};
  for (const auto& [name, run] : runs) {
    json["probes"][name] = {{"inputs", to_hex(run.inputs)}, {"outputs", to_hex(run.outputs)}};
  }
  write_file_atomically(path, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace tilewright
