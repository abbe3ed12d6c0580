#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "adaptation.h"
#include "view.h"

namespace tilewright::python {

// Never destroyed, since a graph may hold its kernels.
struct Plan {
  const tw_plan* handle;
};

// The maximum length of an array of tw_arg, and of its tensors.
constexpr size_t kMaxPositions = 24;
constexpr size_t kMaxOperands = 20;

struct Operand {
  std::string name;
  size_t position;
};

struct Scalar {
  std::string name;
  size_t position;
  bool has_default;  // which the library would take a zero for
};

// How a plan serves the calls that are alike in all but their run-time sizes. Python works it out at the first.
struct Route {
  struct Limit {
    size_t operand;
    int dim;
    int64_t max;
    bool operator==(const Limit&) const = default;
  };
  // An output that the caller left out.
  struct Allocated {
    size_t operand;
    nb::object allocate;  // from the call's rows, or from the shape of its batch
    bool is_batched;
  };
  // One that the caller doesn't want. It is a matrix that lies behind the workspace.
  struct Unwanted {
    size_t operand;
    dlpack::DataType dtype;
    int64_t columns;
  };

  // FP8 scales of whole rows or tensors, which may be a scalar or a vector. A row becomes a column, missing extents
  // are trailing ones of 1, and a single value is repeated to this shape.
  struct Broadcast {
    static constexpr int64_t kRows = -1;
    size_t operand;
    std::vector<int64_t> shape;
  };

  const tw_plan* plan;
  std::vector<unsigned> varying_dims;  // of each operand, a bit for each dimension that is a run-time size
  std::pair<size_t, int> rows;         // the operand and the dimension that give the outputs' run-time size
  std::vector<size_t> written;         // of those that the caller gives
  std::vector<size_t> returned;
  std::vector<Limit> limits;
  std::vector<Allocated> allocated;
  std::vector<Unwanted> unwanted;
  std::vector<Broadcast> broadcast;
  nb::object allocate_workspace;  // from bytes; None unless the tensors are PyTorch's
};

// The hot path of one function. The GIL guards it.
class Op {
 public:
  // `planner` has the methods adapt, route and reword.
  Op(std::string function, std::vector<Operand> operands, std::vector<Scalar> scalars, nb::object planner);

  // `arguments` are the tensors and then the scalars. Returns None, the one returned operand, or a tuple of them.
  nb::object run(const nb::tuple& arguments, nb::handle options, nb::handle workspace, nb::handle stream);

  // While any thread warms up, every call asks the planner, which alone knows the bounds that are wanted.
  static inline int warmups_under_way = 0;
  // Raising it makes every op ask for its routes again, as it must once plans have been replaced.
  static inline int generation = 0;

 private:
  class Call;

  struct KeyHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  template <class Value>
  using Map = std::unordered_map<std::string, Value, KeyHash, std::equal_to<>>;

  // Calls that are alike in all but their extents. Which of those vary is known only from the first one's route.
  struct Kind {
    std::optional<Adaptation> adaptation;  // which makes them calls of another kind, unless it changes nothing
    std::vector<unsigned> varying_dims;
    Map<std::deque<Route>> by_fixed_extents;
  };

  Kind& kind_of(const Call& call, nb::handle options_id);
  // Adapts the call, and returns the kind that it then has.
  Kind& adapt(Call& call, nb::handle options);
  static const Route* find_route(const Kind& kind, const Call& call);
  const Route& route_for(Kind& kind, const Call& call, nb::handle options);

  std::string function_;
  std::vector<Operand> operands_;
  std::vector<Scalar> scalars_;
  size_t positions_ = 0;  // of its array of tw_arg
  nb::object planner_;
  nb::dict option_ids_;
  // Routes are never removed or moved, so a launch can use one without the GIL.
  Map<Kind> kinds_;
};

}  // namespace tilewright::python
