#include "probes/probe.h"

#include <array>
#include <cmath>
#include <cstring>

#include "support/error.h"
#include "support/strings.h"
#include "templates/probes/args.h"

namespace tilewright {
namespace {

bool agree(const ProbeTolerance& tolerance, uint32_t output, uint32_t expected) {
  if (is_integer(tolerance.type)) return output == expected;
  const int bytes = size_of(tolerance.type);
  const bool exact = tolerance.relative == 0 && tolerance.absolute == 0;
  for (int at = 0; at < 4; at += bytes) {
    const char* got = reinterpret_cast<const char*>(&output) + at;
    const char* wanted = reinterpret_cast<const char*>(&expected) + at;
    const double x = load_value(tolerance.type, got);
    const double y = load_value(tolerance.type, wanted);
    if (std::memcmp(got, wanted, bytes) == 0 || (std::isnan(x) && std::isnan(y))) continue;
    const bool close = std::isfinite(y) && std::abs(x - y) <= tolerance.absolute + tolerance.relative * std::abs(y);
    if (exact || !close) return false;
  }
  return true;
}

Tensor tensor_of(const DeviceBuffer& buffer) {
  return Tensor::dense(buffer.data(), DType::int32, {static_cast<int64_t>(buffer.bytes() / sizeof(uint32_t))});
}

}  // namespace

ProbeWords PrimitiveProbe::seeded_inputs() const {
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 random(seed);
  ProbeWords inputs(input_count());
  for (int i = 0; i < std::ssize(inputs); ++i) inputs[i] = draw(random, i / input_words, i % input_words);
  return inputs;
}

ProbeWords PrimitiveProbe::run(Device& device, Jit& jit, const ProbeWords& inputs) const {
  if (inputs.size() != input_count()) {
    fail(ErrorKind::internal, "probe {} takes {} words, not {}", name, input_count(), inputs.size());
  }
  const auto binary = jit.build(source, device.info());
  const Function function = device.load(binary->code, source.entry, source.threads, source.shared_bytes);
  ProbeWords outputs(output_count());
  const DeviceBuffer from(device, inputs.size() * sizeof(uint32_t));
  const DeviceBuffer to(device, outputs.size() * sizeof(uint32_t));
  device.copy_to_device(from.data(), inputs.data(), from.bytes(), nullptr);
  device.fill(to.data(), 0, to.bytes(), nullptr);
  // If the launch throws, nothing may be left queued on the buffers as they are freed.
  device.synchronize(nullptr);
  device.limit_accesses(std::array{Region{"inputs", tensor_of(from)}, Region{"outputs", tensor_of(to), true}});
  tw::TmaProbeArgs args{{tensor_of(from).as<uint32_t>(), tensor_of(to).as<uint32_t>()}};
  if (auto description = tensor_map) {
    description->base = maps_outputs ? to.data() : from.data();
    args.map = device.encode(*description);
  }
  device.launch(function, blocks, &args, tensor_map ? sizeof args : sizeof args.words, nullptr);
  device.copy_to_host(outputs.data(), to.data(), to.bytes(), nullptr);
  return outputs;
}

std::optional<std::string> PrimitiveProbe::find_mismatch(const ProbeWords& inputs, const ProbeWords& outputs,
                                                         const ProbeWords& expected, std::string_view oracle) const {
  std::vector<size_t> wrong;
  for (size_t i = 0; i < output_count(); ++i) {
    if (!agree(tolerance, outputs.at(i), expected.at(i))) wrong.push_back(i);
  }
  if (wrong.empty()) return std::nullopt;
  const size_t first = wrong.front();
  const size_t thread = first / output_words;
  std::vector<std::string> given(input_words);
  for (int i = 0; i < input_words; ++i) given[i] = fmt::format("{:08x}", inputs.at(thread * input_words + i));
  return fmt::format("{} of {} words differ; word {} of thread {} is {:08x} but {} has {:08x}, from the inputs {}",
                     wrong.size(), output_count(), first % output_words, thread, outputs[first], oracle,
                     expected[first], join(given, " "));
}

}  // namespace tilewright
