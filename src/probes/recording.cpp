#include "probes/recording.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/files.h"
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

const std::string& text_field(const Json& object, const char* name) {
  if (!object.contains(name) || !object[name].is_string()) {
    fail(ErrorKind::invalid_input, "\"{}\" is missing or is not a string", name);
  }
  return object[name].get_ref<const std::string&>();
}

ProbeWords words_field(const Json& run, const std::string& probe, const char* name, size_t count) {
  const std::string& text = text_field(run, name);
  if (text.size() != count * kDigits) {
    fail(ErrorKind::invalid_input, "the {} of {} have {} digits, not {}", name, probe, text.size(), count * kDigits);
  }
  ProbeWords words(count);
  for (size_t i = 0; i < count; ++i) {
    const char* digits = text.data() + i * kDigits;
    if (std::from_chars(digits, digits + kDigits, words[i], 16).ptr != digits + kDigits) {
      fail(ErrorKind::invalid_input, "word {} of the {} of {} is not hexadecimal", i, name, probe);
    }
  }
  return words;
}

ProbeRecording parse(const std::string& text) {
  const Json json = Json::parse(text, nullptr, false);
  if (!json.is_object()) fail(ErrorKind::invalid_input, "it is not a JSON object, or is cut off");
  if (!json.contains("format") || json["format"] != kFormat) {
    fail(ErrorKind::invalid_input, "its \"format\" is not {}", kFormat);
  }
  const Target target = target_named(text_field(json, "arch"));
  ProbeRecording recording{target.arch, text_field(json, "device")};
  if (!json.contains("probes") || !json["probes"].is_object() || json["probes"].empty()) {
    fail(ErrorKind::invalid_input, "it has no \"probes\"");
  }
  const std::vector<PrimitiveProbe> probes = probes_for(target);
  for (const auto& [name, run] : json["probes"].items()) {
    const auto probe = std::ranges::find(probes, name, &PrimitiveProbe::name);
    if (probe == probes.end()) fail(ErrorKind::invalid_input, "{} has no probe {}", target.arch, in_quotes(name));
    recording.runs[name] = {words_field(run, name, "inputs", probe->input_count()),
                            words_field(run, name, "outputs", probe->output_count())};
  }
  return recording;
}

}  // namespace

ProbeRecording ProbeRecording::read(const std::filesystem::path& path) {
  try {
    return parse(read_text_file(path));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw Error(ErrorKind::invalid_input, error.what());
    fail(ErrorKind::invalid_input, "{} is not a recording of probes: {}", printable(path.string()), error.what());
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
