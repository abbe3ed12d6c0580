#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "entry_points.h"
#include "view.h"

namespace tilewright::python {

// Never destroyed, since a graph may hold its kernels.
struct Plan {
  const tw_plan* handle;
};

struct Operand {
  std::string name;
  size_t field;
  unsigned varying_dims;  // a bit for each dimension that is a run-time size
  bool aligned;           // whether its alignment is part of the problem
  bool written;
  bool returned;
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
    nb::object allocate;  // from the first operand's rows
  };
  // One that the caller doesn't want. It is a matrix that lies behind the workspace.
  struct Unwanted {
    size_t operand;
    dlpack::DataType dtype;
    int64_t columns;
  };

  const tw_plan* plan;
  std::vector<Limit> limits;
  std::vector<Allocated> allocated;
  std::vector<Unwanted> unwanted;
  nb::object allocate_workspace;  // from bytes; None unless the tensors are PyTorch's
};

// The hot path of one function. The GIL guards it.
class Op {
 public:
  // `planner` has the methods route(views, options) and reword(exception).
  Op(std::string function, const EntryPoint& entry, std::vector<Operand> operands, int rows_dim, nb::object planner);

  // Returns None, the one returned operand, or a tuple of them.
  nb::object run(const nb::tuple& tensors, nb::handle options, nb::handle workspace, nb::handle stream,
                 nb::handle softmax_scale);

  // While any thread warms up, every call asks the planner, which alone knows the bounds that are wanted.
  static inline int warmups_under_way = 0;

 private:
  class Call;

  struct KeyHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  const Route& route_for(const Call& call, nb::handle options);

  std::string function_;
  const EntryPoint& entry_;
  std::vector<Operand> operands_;
  int rows_dim_;
  nb::object planner_;
  nb::dict option_ids_;
  // Routes are never removed or moved, so a launch can use one without the GIL.
  std::unordered_map<std::string, std::deque<Route>, KeyHash, std::equal_to<>> routes_;
};

}  // namespace tilewright::python
