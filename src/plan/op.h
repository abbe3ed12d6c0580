#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "core/config.h"
#include "core/problem.h"
#include "core/target.h"
#include "plan/checking/test_case.h"
#include "plan/checking/verdict.h"
#include "plan/kernel.h"
#include "plan/signature.h"

namespace tilewright {

class KnownKeys;
struct IndexReader;

// The minimum that a problem asks of a device, for the roofline.
struct Work {
  double flops = 0;
  double bytes = 0;
  DType multiplied = DType::bf16;  // which matrix rate applies
  // The operands that dominate the bytes (the weights, the KV cache), and how much of them must be read.
  std::vector<int> main_operands;
  double main_operand_bytes = 0;
};

// What the ladder, the tuner and the commands need to know about an operation. Its methods are pure functions.
class Op {
 public:
  // `kernels` are in order of preference.
  Op(ProblemSchema schema, Declaration declaration, std::vector<const Kernel*> kernels)
      : schema_(std::move(schema)), declaration_(std::move(declaration)), kernels_(std::move(kernels)) {}
  virtual ~Op() = default;

  std::string_view name() const { return schema_.op; }
  const ProblemSchema& schema() const { return schema_; }
  // Null if there is none of that name.
  const KeySpec* key(std::string_view name) const;
  const Declaration& declaration() const { return declaration_; }
  const std::vector<const Kernel*>& kernels() const { return kernels_; }

  // Calls problem.refuse if its keys contradict one another.
  virtual void validate(const Problem& /*problem*/) const {}
  Signature signature(const Problem& problem, const Target& target) const;
  // The `align` in force, which the kernels rely on in the operands that are declared as aligned.
  virtual int alignment(const Problem& problem, const Target& target) const = 0;
  // The value of a name in the declared shapes; for a run-time size, its bound. By default that is the key of the same
  // name, or else no bound.
  virtual int64_t extent(const Problem& problem, std::string_view name) const;
  // The inverse of `extent`: adds the keys that follow from the sizes of a call. Some of those may be unknown.
  virtual void derive_keys(KnownKeys& /*keys*/) const {}
  // Refuses the lengths and indices that a GPU's kernels would report. It runs within a launch on `cpu`, so it
  // allocates nothing.
  virtual void validate_indices(const IndexReader& /*reader*/) const {}

  // The problem with its first run-time size cut down to `size`; it stands for the bucket that ends there.
  virtual Problem resized(const Problem& problem, int64_t size) const = 0;
  // Whether tuned entries apply, and sizes get configs of their own. If not, the plan has one bucket, with the default
  // config. A deterministic problem says no, since its bits must not depend on the database.
  virtual bool is_tunable(const Problem& problem) const { return !problem.flag("deterministic"); }
  virtual LookupKey lookup_key(const Problem& problem, const Target& target) const = 0;
  // One problem for all those that differ from it in nothing that tuning sees.
  virtual Problem representative(const Problem& problem) const { return problem; }
  virtual Work work(const Problem& problem, const Target& target) const = 0;

  // Seeded inputs of exactly the problem's sizes, chosen to expose mistakes.
  virtual TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const = 0;
  // Compares the outputs in `after` with the float64 reference, computed from `before`.
  virtual Verdict verify(const Problem& problem, const TestCase& before, const TestCase& after,
                         Coverage coverage) const = 0;

 private:
  ProblemSchema schema_;
  Declaration declaration_;
  std::vector<const Kernel*> kernels_;
};

// For the `op()` that each op.cpp defines.
template <class SomeOp>
const Op& the_op() {
  static const SomeOp kOp;
  return kOp;
}

}  // namespace tilewright
