#include <array>
#include <cstring>
#include <numeric>

#include "ops/formats/keys.h"
#include "ops/formats/quantized_matrix.h"
#include "ops/small/repack/host_kernel.h"
#include "ops/small/repack/operands.h"
#include "ops/small/small_op.h"
#include "plan/weight_formats.h"

namespace tilewright::repack {
namespace {

using namespace small;

// In the order of tw::CheckpointLayout.
constexpr std::array<std::string_view, 4> kLayouts{"rows", "awq", "gptq", "gptq_v2"};

struct Shape {
  Shape(const Problem& problem, const Target&)
      : n(problem.integer("n")),
        k(problem.integer("k")),
        experts(problem.integer("experts")),
        format(formats::named_format(problem)),
        layout(
            static_cast<tw::CheckpointLayout>(std::ranges::find(kLayouts, problem.word("layout")) - kLayouts.begin())),
        align(layout == tw::CheckpointLayout::rows ? alignment_for(problem, {ceil_div(k, 2)}, 1) : kWidestAccess) {}

  // More than a tile each way, with the remainders of N and K.
  static Problem self_check_problem(const Problem& problem) {
    constexpr int64_t kRows = int64_t{tw::repack::kTilePanels} * tw::kPanelRows;
    constexpr int64_t kColumns = int64_t{tw::repack::kTileSteps} * tw::kPackedStep;
    const Shape shape(problem, Target{});
    const int64_t period = std::lcm<int64_t>(kColumns, std::max(shape.format.group, 1));
    return problem.with("n", std::min<int64_t>(shape.n, 2 * kRows + shape.n % kRows))
        .with("k", std::min<int64_t>(shape.k, 2 * period + shape.k % period))
        .with("experts", std::min<int64_t>(shape.experts, 2));
  }

  int scale_span() const { return format.group != 0 ? format.group : k; }
  int groups() const { return k / scale_span(); }
  tw::PackedLayout packed() const { return formats::packed_layout(format, k); }

  tw::repack::Args args(const Call& call, const Sizes&) const {
    const auto view = [&](int operand) {
      const tw::View given = view_of(call, operand);
      return experts != 0 ? given : tw::View{given.data, {0, given.strides[0], given.strides[1]}};
    };
    return {.values = view(kValues),
            .scales = view(kScales),
            .zero_points = view(kZeroPoints),
            .row_scales = view(kRowScales),
            .out = view(kOut),
            .packed = packed(),
            .experts = std::max(experts, 1),
            .n = n,
            .scale_span = scale_span()};
  }

  // Only bits move, so one binary serves every format.
  KernelSource source() const {
    return {.spec = Spec().integer("kLayout", static_cast<int>(layout)).integer("kAlign", align), .threads = kThreads};
  }

  int64_t items(const tw::repack::Args& args) const { return args.tiles(); }
  void run_on_cpu(const tw::repack::Args& args, int threads) const { cpu::repack(args, layout, threads); }

  int n, k, experts;
  tw::Format format;
  tw::CheckpointLayout layout;
  int align;
};

Tensor matrix_of(const HostTensor& tensor, int64_t expert) {
  // Only `make_case` writes through it.
  return tensor.present() ? tensor.view_in(const_cast<std::byte*>(tensor.storage().data())).matrix(expert) : Tensor{};
}

// One expert's inputs, row by row, as pack_panel takes them.
class MatrixByRows {
 public:
  MatrixByRows(const Shape& shape, const TestCase& inputs, int64_t expert)
      : view_{shape.format,
              shape.k,
              matrix_of(inputs[kValues], expert),
              matrix_of(inputs[kScales], expert),
              matrix_of(inputs[kZeroPoints], expert),
              matrix_of(inputs[kRowScales], expert)} {
    if (shape.layout != tw::CheckpointLayout::rows) transpose(shape);
  }

  const formats::QuantizedMatrix& view() const { return view_; }

 private:
  static uint32_t word_at(const Tensor& words, tw::NibblePlace place) {
    uint32_t word = 0;
    std::memcpy(&word, words.address(place.row, place.column), sizeof word);
    return word;
  }

  void transpose(const Shape& shape) {
    const int64_t row_bytes = ceil_div(shape.k, 2);
    values_.resize(shape.n * row_bytes);
    zeros_.resize(int64_t{shape.n} * shape.groups());
    for (int row = 0; row < shape.n; ++row) {
      for (int i = 0; i < shape.k; ++i) {
        const tw::NibblePlace place = tw::element_place(shape.layout, row, i);
        values_[row * row_bytes + i / 2] |= place.read(word_at(view_.values, place)) << i % 2 * 4;
      }
      for (int group = 0; group < shape.groups() && shape.format.zeros; ++group) {
        const tw::NibblePlace place = tw::zero_place(shape.layout, row, group);
        zeros_[int64_t{row} * shape.groups() + group] =
            tw::zero_point_of(shape.layout, place, word_at(view_.zeros, place));
      }
    }
    view_.values = Tensor::dense(values_.data(), DType::uint8, {shape.n, row_bytes});
    view_.zeros = Tensor::dense(zeros_.data(), DType::uint8, {shape.n, shape.groups()});
    std::swap(view_.scales.shape[0], view_.scales.shape[1]);
    std::swap(view_.scales.strides[0], view_.scales.strides[1]);
  }

  std::vector<uint8_t> values_, zeros_;
  formats::QuantizedMatrix view_;
};

ProblemSchema schema_of_keys() {
  std::vector<KeySpec> keys{size_key("n", 1), size_key("k", 1)};
  for (KeySpec& key : formats::weight_keys()) {
    if (key.name == "weights") {
      std::erase_if(key.choices, [](std::string_view name) { return !is_packed_format(name); });
      key.fallback = key.choices.front();
    }
    keys.push_back(std::move(key));
  }
  keys.insert(keys.end(), {half_type_key(), size_key("experts", 0, "0"),
                           word_key("layout", "rows", {kLayouts.begin(), kLayouts.end()}), align_key()});
  return {"repack", keys};
}

class Repack final : public ShapeOp<Shape> {
 public:
  Repack() : ShapeOp(schema_of_keys(), repack::declaration()) {}

  void validate(const Problem& problem) const override {
    formats::validate_groups(problem, {"k"});
    const Shape shape(problem, Target{});
    if (shape.layout != tw::CheckpointLayout::rows && shape.format.element != tw::Element::int4) {
      problem.refuse(
          fmt::format("layout={} holds INT4, but weights is {}", problem.word("layout"), problem.word("weights")));
    }
    if (int64_t{shape.n} * shape.experts > kLargestSize) {
      problem.refuse(fmt::format("the experts have {} rows in all; the limit is {}", int64_t{shape.n} * shape.experts,
                                 kLargestSize));
    }
  }

  int64_t extent(const Problem& problem, std::string_view name) const override {
    if (name == "groups") return Shape(problem, Target{}).groups();
    return name == "panel_bytes" ? Shape(problem, Target{}).packed().panel_bytes() : Op::extent(problem, name);
  }

  // Any bits will do, even NaN's, and those that the op must ignore are set too.
  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    TestCase inputs(signature(problem, target), {});
    Random random(seed);
    for (const int operand : {kValues, kScales, kZeroPoints, kRowScales}) {
      for (int64_t expert = 0; expert < std::max<int64_t>(problem.integer("experts"), 1); ++expert) {
        const Tensor matrix = matrix_of(inputs[operand], expert);
        for (int64_t row = 0; row < matrix.shape[0]; ++row) {
          std::generate(matrix.address(row), matrix.address(row, matrix.shape[1]),
                        [&] { return static_cast<std::byte>(random.bits()); });
        }
      }
    }
    return inputs;
  }

  Verdict verify(const Problem& problem, const TestCase& before, const TestCase& after, Coverage) const override {
    const Shape shape(problem, Target{});
    std::vector<std::byte> expected(shape.packed().panel_bytes());
    for (int expert = 0; expert < std::max(shape.experts, 1); ++expert) {
      const MatrixByRows matrix(shape, before, expert);
      const Tensor out = matrix_of(after[kOut], expert);
      for (int64_t panel = 0; panel < out.shape[0]; ++panel) {
        formats::pack_panel(matrix.view(), panel, expected.data());
        const auto [wanted, actual] = std::mismatch(expected.begin(), expected.end(), out.address(panel));
        if (wanted == expected.end()) continue;
        return wrong_element("out", expert * out.shape[0] + panel, wanted - expected.begin(),
                             std::to_integer<int>(*actual), std::to_integer<int>(*wanted));
      }
    }
    return {};
  }
};

}  // namespace

const Op& op() { return the_op<Repack>(); }

}  // namespace tilewright::repack
