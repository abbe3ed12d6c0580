#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <omp.h>

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <tuple>

#include "op.h"

// tilewright._core. python/tilewright/_core.pyi describes it.
namespace tilewright::python {
namespace {

using namespace nb::literals;
using std::string;
using std::tuple;
using std::vector;

// Never closed, like its plans.
struct Device {
  tw_device* handle = nullptr;
};

// A dtype, a shape, strides and an address.
using Described = tuple<string, vector<int64_t>, vector<int64_t>, uintptr_t>;

nb::tuple as_tuple(const tw_parameter& each) {
  return nb::make_tuple(each.kind, each.position, each.name, each.type, each.shape, each.condition, each.fallback,
                        each.choices);
}

nb::tuple as_tuple(const tw_bucket& bucket) {
  nb::list skipped;
  while (const tw_skipped_rung* each = bucket.skipped[skipped.size()]) {
    skipped.append(nb::make_tuple(each->rung, each->config, decoded(each->reason)));
  }
  return nb::make_tuple(bucket.limit, bucket.tier, bucket.rung, bucket.config, bucket.problem, skipped);
}

nb::tuple derive(const Device& device, const string& op, const string& settings,
                 const std::map<size_t, Described>& given) {
  std::array<tw_tensor, kMaxPositions> tensors;
  std::array<tw_arg, kMaxPositions> args{};
  args[0].struct_size = sizeof args;
  for (const auto& [position, described] : given) {
    const auto& [dtype, shape, strides, address] = described;
    tensors.at(position) = {sizeof(tw_tensor),
                            std::bit_cast<void*>(address),
                            library_dtype_named(dtype),
                            static_cast<int32_t>(shape.size()),
                            shape.data(),
                            strides.data()};
    args[position].tensor = &tensors[position];
  }
  const tw_derived* derived = nullptr;
  check_without_gil([&] { return tw_derive(device.handle, op.c_str(), settings.c_str(), args.data(), &derived); });
  const std::unique_ptr<const tw_derived, void (*)(const tw_derived*)> owner(derived, tw_derived_destroy);
  nb::dict operands;
  for (size_t position = 0; position < derived->positions; ++position) {
    const tw_tensor* tensor = derived->tensors[position];
    if (tensor == nullptr) continue;
    operands[nb::int_(position)] = nb::make_tuple(as_tuple(*derived->forms[position]), string(name_of(tensor->dtype)),
                                                  vector(tensor->shape, tensor->shape + tensor->rank));
  }
  return nb::make_tuple(derived->problem, derived->keys, derived->sizes, operands);
}

void bind_devices(nb::module_& module) {
  nb::class_<Device>(module, "Device")
      .def("__init__",
           [](Device* self, const nb::bytes& name) {
             const char* text = name.c_str();
             new (self) Device;
             check_without_gil([&] { return tw_device_open(text, &self->handle); });
           })
      .def_prop_ro("name", [](const Device& self) { return tw_device_name(self.handle); })
      .def_prop_ro(
          "fp8_format",
          [](const Device& self) { return tw_device_fp8_dtype(self.handle) == TW_E4M3FN ? "e4m3fn" : "e4m3fnuz"; })
      .def("check_indices",
           [](const Device& self) { check_without_gil([&] { return tw_device_check_indices(self.handle); }); })
      .def("derive", derive)
      .def("prepare", [](const Device& self, const string& problem) {
        tw_plan* plan = nullptr;
        check_without_gil([&] { return tw_prepare(self.handle, problem.c_str(), nullptr, &plan); });
        return Plan{plan};
      });

  module.def("device_names", [] {
    vector<string> names;
    const auto add = [](const char* name, void* list) { static_cast<vector<string>*>(list)->emplace_back(name); };
    check_without_gil([&] { return tw_list_devices(add, &names); });
    return names;
  });
}

void bind_plans(nb::module_& module) {
  nb::class_<Plan>(module, "Plan")
      .def_prop_ro("problem", [](const Plan& self) { return tw_plan_problem(self.handle); })
      .def_prop_ro("workspace_bytes", [](const Plan& self) { return tw_plan_workspace_bytes(self.handle); })
      .def_prop_ro("buckets", [](const Plan& self) {
        nb::list buckets;
        while (const tw_bucket* bucket = tw_plan_bucket(self.handle, buckets.size())) buckets.append(as_tuple(*bucket));
        return buckets;
      });
}

void make_route(Route* self, const Plan& plan, vector<unsigned> varying_dims, std::pair<size_t, int> rows,
                vector<size_t> written, vector<size_t> returned, const vector<tuple<size_t, int, int64_t>>& limits,
                const vector<tuple<size_t, nb::object, bool>>& allocated,
                const vector<tuple<size_t, string, int64_t>>& unwanted,
                const vector<tuple<size_t, vector<int64_t>>>& broadcast, nb::object allocate_workspace) {
  Route route{.plan = plan.handle,
              .varying_dims = std::move(varying_dims),
              .rows = rows,
              .written = std::move(written),
              .returned = std::move(returned),
              .allocate_workspace = std::move(allocate_workspace)};
  for (const auto& [operand, dim, max] : limits) route.limits.push_back({operand, dim, max});
  for (const auto& [operand, allocate, is_batched] : allocated)
    route.allocated.push_back({operand, allocate, is_batched});
  for (const auto& [operand, dtype, columns] : unwanted) {
    route.unwanted.push_back({operand, dtype_named(dtype), columns});
  }
  for (const auto& [operand, shape] : broadcast) route.broadcast.push_back({operand, shape});
  new (self) Route(std::move(route));
}

void make_adaptation(Adaptation* self, int batch_rank, vector<size_t> casts,
                     const vector<tuple<size_t, bool, bool>>& batched,
                     const vector<tuple<size_t, string, int, bool>>& numbers, vector<size_t> flat_caches) {
  Adaptation adaptation{.batch_rank = batch_rank, .casts = std::move(casts), .flat_caches = std::move(flat_caches)};
  for (const auto& [operand, is_input, may_be_scalar] : batched) {
    adaptation.batched.push_back({operand, is_input, may_be_scalar});
  }
  for (const auto& [operand, dtype, rank, for_each_row] : numbers) {
    adaptation.numbers.push_back({operand, library_dtype_named(dtype), rank, for_each_row});
  }
  new (self) Adaptation(std::move(adaptation));
}

void make_op(Op* self, string function, const vector<tuple<string, size_t>>& tensors,
             const vector<tuple<string, size_t, bool>>& numbers, nb::object planner) {
  vector<Operand> operands(tensors.size());
  vector<Scalar> scalars(numbers.size());
  std::ranges::transform(tensors, operands.begin(),
                         [](const auto& each) { return std::make_from_tuple<Operand>(each); });
  std::ranges::transform(numbers, scalars.begin(), [](const auto& each) { return std::make_from_tuple<Scalar>(each); });
  new (self) Op(std::move(function), std::move(operands), std::move(scalars), std::move(planner));
}

void bind_ops(nb::module_& module) {
  nb::class_<Adaptation>(module, "Adaptation").def("__init__", make_adaptation);
  nb::class_<Route>(module, "Route")
      .def("__init__", make_route, "plan"_a, "varying_dims"_a, "rows"_a, "written"_a, "returned"_a, "limits"_a,
           "allocated"_a, "unwanted"_a, "broadcast"_a, "allocate_workspace"_a.none());
  nb::class_<Op>(module, "Op")
      .def("__init__", make_op)
      .def("run", &Op::run, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("describe_ops", [] {
    nb::dict ops;
    while (const char* op = tw_op_name(ops.size())) {
      nb::list parameters;
      while (const tw_parameter* each = tw_op_parameter(op, parameters.size())) parameters.append(as_tuple(*each));
      ops[op] = parameters;
    }
    return ops;
  });
  module.def("count_warmups", [](int change) { Op::warmups_under_way += change; });
  module.def("forget_routes", [] { ++Op::generation; });
}

void forward_log(tw_log_level level, const char* message, void* function) {
  const nb::gil_scoped_acquire held;
  try {
    nb::handle(static_cast<PyObject*>(function))(level, decoded(message));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("tilewright's log");
  }
}

// The function is never released, since another thread may be about to call it.
void set_log_function(nb::handle function) {
  PyObject* kept = function.is_none() ? nullptr : function.inc_ref().ptr();
  check_without_gil([&] { return tw_set_log_callback(kept != nullptr ? forward_log : nullptr, kept); });
}

}  // namespace
}  // namespace tilewright::python

NB_MODULE(_core, module) {
  using namespace tilewright::python;
  // Devices and plans are meant to last as long as the process.
  nb::set_leak_warnings(false);
  bind_plans(module);
  bind_devices(module);
  bind_ops(module);
  module.def("version", tw_version);
  module.def("set_log_function", set_log_function, nb::arg().none());
  module.def("stop_thread_pool", [] { omp_pause_resource_all(omp_pause_soft); });
}
