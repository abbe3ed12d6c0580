// Runs the seeded case of any problem and writes it out, for comparison with oracles in Python. tests/support/dump.py
// is its reader.
//
//   dump PROBLEM DEVICE FOLDER [TIER]
//
// Each file holds an operand's elements in row-major order, with no gaps:
//
//   NAME.given                      read, if it exists: float64 values that replace the seeded ones
//   NAME.before, NAME.after         float64 values
//   NAME.before.raw, NAME.after.raw the elements' own bytes
//
// Standard output has a line for each operand, one for the scalars, the error, and last the failure, if any.
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <string>

#include "plan/checking/check.h"
#include "plan/op.h"
#include "plan/registry.h"
#include "support/files.h"

namespace tilewright {
namespace {

template <class Visit>
void for_each_element(HostTensor& tensor, const Visit& visit) {
  const Tensor view = tensor.view_in(tensor.storage().data());
  for (int64_t place = 0; place < view.elements(); ++place) {
    std::array<int64_t, kMaxRank> index{};
    int64_t rest = place;
    for (int dim = view.rank - 1; dim >= 0; rest /= view.shape[dim--]) index[dim] = rest % view.shape[dim];
    visit(place, view.address(index[0], index[1], index[2], index[3]));
  }
}

void replace_if_given(HostTensor& tensor, const std::string& path) {
  if (!std::filesystem::exists(path)) return;
  const std::string bytes = read_file(path);
  const Tensor view = tensor.view_in(tensor.storage().data());
  if (bytes.size() != view.elements() * sizeof(double)) {
    fail(ErrorKind::invalid_input, "{} has {} bytes, but the operand is {}", path, bytes.size(), view.describe());
  }
  for_each_element(tensor, [&](int64_t place, std::byte* element) {
    double value = 0;
    std::memcpy(&value, &bytes[place * sizeof value], sizeof value);
    store_value(tensor.dtype(), element, value);
  });
}

void write_operand(HostTensor& tensor, const std::string& path) {
  std::string values, raw;
  for_each_element(tensor, [&](int64_t /*place*/, const std::byte* element) {
    const double value = load_value(tensor.dtype(), element);
    values.append(reinterpret_cast<const char*>(&value), sizeof value);
    raw.append(reinterpret_cast<const char*>(element), size_of(tensor.dtype()));
  });
  write_file_atomically(path, values);
  write_file_atomically(path + ".raw", raw);
}

void dump(const Problem& problem, Runtime& runtime, const std::filesystem::path& folder, std::optional<Tier> tier) {
  const Plan plan = prepare(runtime, problem, {.tier = tier, .largest_bucket_only = true, .self_check = false});
  const std::vector<OperandSpec>& specs = plan.signature().operands;
  const auto path_of = [&](size_t operand) { return (folder / specs[operand].name).string(); };

  TestCase before = op_of(problem).make_case(problem, runtime.info().target, 0);
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].present) replace_if_given(before.operands[i], path_of(i) + ".given");
  }
  Outcome outcome = run_case(plan, before);
  outcome.verdict &= op_of(problem).verify(problem, before, outcome.outputs, Coverage::every_row);

  for (size_t i = 0; i < specs.size(); ++i) {
    if (!specs[i].present) continue;
    write_operand(before.operands[i], path_of(i) + ".before");
    write_operand(outcome.outputs.operands[i], path_of(i) + ".after");
    fmt::print("operand {} {}", specs[i].name, name_of(specs[i].dtype));
    for (int dim = 0; dim < std::ssize(specs[i].dims); ++dim) fmt::print(" {}", before.operands[i].extent(dim));
    fmt::print("\n");
  }
  fmt::print("scalars");
  for (const double scalar : before.scalars) fmt::print(" {}", scalar);
  fmt::print("\nerror {}\nfailure {}\n", outcome.verdict.error, outcome.verdict.failure);
}

}  // namespace
}  // namespace tilewright

int main(int argc, char** argv) {
  using namespace tilewright;
  try {
    if (argc != 4 && argc != 5) fail(ErrorKind::invalid_input, "usage: dump PROBLEM DEVICE FOLDER [TIER]");
    Runtime runtime(argv[2]);
    dump(parse_problem(argv[1]), runtime, argv[3], argc == 5 ? std::optional(parse_tier(argv[4])) : std::nullopt);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
