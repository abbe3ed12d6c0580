#include "ops/small/repack/operands.h"

#include <deque>

#include "ops/formats/quantized_matrix.h"
#include "plan/weight_formats.h"
#include "support/error.h"

namespace tilewright::repack {
namespace {

// Owns the text that its forms point to.
class Forms {
 public:
  Forms() {
    add(reads(kValues, "values", "uint8", "n k/2").aligned().only("layout=rows"));
    add(reads(kValues, "values", "int32", "k n/8").only("layout=awq"));
    add(reads(kValues, "values", "int32", "k/8 n").only("layout!=rows"));
    for (const WeightFormat& row : kWeightFormats) {
      if (row.format.is_packed()) add_scales(row);
    }
    add(reads(kZeroPoints, "zero_points", "uint8", "n groups").only("zeros=1 layout=rows"));
    add(reads(kZeroPoints, "zero_points", "int32", "groups n/8").only("zeros=1"));
    for (const WeightFormat& row : kWeightFormats) {
      if (!row.format.row_scales) continue;
      add(reads(kRowScales, "row_scales", "fp32", "n 1").only(kept(fmt::format("weights={}", row.name))));
    }
    add(writes(kOut, "out", "uint8", "n/16 panel_bytes").aligned(Aligned::fully));
  }

  const std::vector<OperandForm>& all() const { return forms_; }

 private:
  std::string_view kept(std::string text) { return texts_.emplace_back(std::move(text)); }

  // For one matrix, and for one of each expert.
  void add(OperandForm form) {
    const std::string condition = form.condition.empty() ? "" : std::string(form.condition) + ' ';
    forms_.push_back(form.only(kept(condition + "experts=0")));
    form.shape = kept(fmt::format("experts {}", form.shape));
    forms_.push_back(form);
  }

  void add_scales(const WeightFormat& row) {
    const bool is_half = row.format.scale_type == tw::ScaleType::half;
    const std::string_view type = is_half ? "dtype" : name_of(formats::scale_dtype(row.format, {}));
    add(reads(kScales, "scales", type, "n groups").only(kept(fmt::format("weights={} layout=rows", row.name))));
    add(reads(kScales, "scales", type, "groups n").only(kept(fmt::format("weights={}", row.name))));
  }

  std::deque<std::string> texts_;  // a deque never moves them
  std::vector<OperandForm> forms_;
};

}  // namespace

Declaration declaration() {
  static const Forms kForms;
  return {kForms.all()};
}

}  // namespace tilewright::repack
