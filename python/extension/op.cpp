#include "op.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>

namespace tilewright::python {
namespace {

size_t aligned_size(size_t bytes) { return (bytes + kWidestAccess - 1) / kWidestAccess * kWidestAccess; }

// What decides a call's route, as bytes.
class Key {
 public:
  template <class T>
  void add(const T& value) {
    std::memcpy(bytes_.data() + size_, &value, sizeof value);
    size_ += sizeof value;
  }

  void add_layout(const View& view) {
    add(static_cast<uint8_t>(view.rank));
    if (!view.present()) return;
    add(view.dtype);
    add(static_cast<uint8_t>(view.alignment()));
    add(view.last_dim_is_dense());
  }

  void add_fixed_extents(const View& view, unsigned varying_dims) {
    for (int dim = 0; dim < view.rank; ++dim) {
      if ((varying_dims >> dim & 1) == 0) add(view.shape[dim]);
    }
  }

  void add_identity(nb::handle object) { add(reinterpret_cast<uintptr_t>(object.ptr())); }

  void add_host_device() {
    const char* name = std::getenv("TILEWRIGHT_DEVICE");
    add(std::hash<std::string_view>()(name != nullptr ? name : ""));
  }

  std::string_view text() const { return {bytes_.data(), size_}; }

 private:
  static constexpr size_t kBytesOfTensor = 8 + kMaxRank * sizeof(int64_t);
  std::array<char, (kMaxOperands + 1) * kBytesOfTensor> bytes_;
  size_t size_ = 0;
};

void* stream_address(nb::handle stream, const Argument& argument) {
  uintptr_t address = 0;
  if (!nb::try_cast(stream, address)) argument.refuse_type("must be the address of a stream, as an integer");
  return std::bit_cast<void*>(address);
}

double value_of(nb::handle scalar, bool has_default, const Argument& argument) {
  double value = 0;
  if (scalar.is_none()) return value;
  if (!nb::try_cast(scalar, value)) argument.refuse_type("must be a number");
  if (has_default && static_cast<float>(value) == 0) argument.refuse("is zero");
  return value;
}

}  // namespace

// One call's tensors, and what must live until its launch has been enqueued.
class Op::Call {
 public:
  Call(const Op& op, const nb::tuple& arguments, nb::handle stream) : op_(op), arguments_(arguments) {
    if (arguments.size() != op.operands_.size() + op.scalars_.size()) throw nb::value_error("wrong count of arguments");
    for (size_t i = 0; i < op.operands_.size(); ++i) objects_[i] = PyTuple_GetItem(arguments.ptr(), i);
    if (!stream.is_none()) stream_ = stream_address(stream, argument("stream"));
    read(0);
    if (torch() != nullptr) use_current_stream(stream);
    for (size_t i = 1; i < op.operands_.size(); ++i) {
      if (!objects_[i].is_none()) read(i);
    }
  }

  Key kind(nb::handle options_id) const {
    Key key;
    key.add_identity(options_id);
    key.add(first().device);
    key.add(torch() != nullptr);
    if (first().on_host()) key.add_host_device();
    for (size_t i = 0; i < op_.operands_.size(); ++i) key.add_layout(views_[i]);
    return key;
  }

  Key fixed_extents(const std::vector<unsigned>& varying_dims) const {
    Key key;
    for (size_t i = 0; i < op_.operands_.size(); ++i) key.add_fixed_extents(views_[i], varying_dims[i]);
    return key;
  }

  bool fits(const Route& route) const {
    return std::ranges::all_of(
        route.limits, [&](const Route::Limit& limit) { return views_[limit.operand].shape[limit.dim] <= limit.max; });
  }

  nb::object ask_planner(nb::handle options) const {
    nb::list views;
    for (size_t i = 0; i < op_.operands_.size(); ++i) {
      const View& view = views_[i];
      nb::list shape, strides;
      for (int dim = 0; dim < view.rank; ++dim) {
        shape.append(view.shape[dim]);
        strides.append(view.strides[dim]);
      }
      views.append(view.present()
                       ? nb::object(nb::make_tuple(view.dtype_name().c_str(), nb::tuple(shape), nb::tuple(strides),
                                                   reinterpret_cast<uintptr_t>(view.data)))
                       : nb::none());
    }
    return op_.planner_.attr("route")(first().device_name().c_str(), torch() != nullptr, views, options);
  }

  void prepare_outputs(const Route& route) {
    for (const size_t operand : route.written) {
      if (!views_[operand].writable) argument(operand).refuse("is read-only");
    }
    rows_ = views_[route.rows.first].shape[route.rows.second];
    for (const auto& [operand, allocate] : route.allocated) {
      objects_[operand] = allocated_[operand] = allocate(rows_);
      read_view(objects_[operand], argument(operand), stream_, views_[operand]);
    }
  }

  // What doesn't fit is left for the library to refuse.
  void broadcast_scales(const Route& route) {
    for (const auto& [operand, shape] : route.broadcast) {
      View& view = views_[operand];
      const bool is_scalar =
          std::all_of(view.shape.begin(), view.shape.begin() + view.rank, [](int64_t extent) { return extent == 1; });
      if (view.rank == 2 && shape.size() == 2 && view.shape[0] == 1) {
        std::swap(view.shape[0], view.shape[1]);
        std::swap(view.strides[0], view.strides[1]);
      }
      for (; view.rank < std::ssize(shape); ++view.rank) view.shape[view.rank] = view.strides[view.rank] = 1;
      for (size_t dim = 0; is_scalar && dim < shape.size(); ++dim) {
        view.shape[dim] = shape[dim] == Route::Broadcast::kRows ? rows_ : shape[dim];
        view.strides[dim] = 0;
      }
    }
  }

  void find_workspace(const Route& route, nb::handle given) {
    workspace_bytes_ = tw_plan_workspace_bytes(route.plan);
    size_t needed = workspace_bytes_;
    for (const Route::Unwanted& matrix : route.unwanted) needed = aligned_size(needed) + bytes_of(matrix);
    if (needed != 0)
      workspace_address_ = obtain(needed, given.is_none() ? nb::handle(route.allocate_workspace) : given);

    size_t offset = workspace_bytes_;
    for (const Route::Unwanted& matrix : route.unwanted) {
      offset = aligned_size(offset);
      views_[matrix.operand] = {.data = static_cast<char*>(workspace_address_) + offset,
                                .dtype = matrix.dtype,
                                .rank = 2,
                                .shape = {rows_, matrix.columns},
                                .strides = {matrix.columns, 1}};
      offset += bytes_of(matrix);
    }
  }

  void launch(const Route& route) {
    std::array<tw_arg, kMaxPositions> args{};
    args[0].struct_size = op_.positions_ * sizeof(tw_arg);
    for (size_t i = 0; i < op_.scalars_.size(); ++i) {
      const Scalar& scalar = op_.scalars_[i];
      const nb::handle given = PyTuple_GetItem(arguments_.ptr(), op_.operands_.size() + i);
      args[scalar.position].scalar = value_of(given, scalar.has_default, argument(scalar.name));
    }
    std::array<tw_tensor, kMaxOperands> tensors;
    for (size_t i = 0; i < op_.operands_.size(); ++i) {
      const View& view = views_[i];
      if (!view.present()) continue;
      tensors[i] = {sizeof(tw_tensor), view.data,         view.library_dtype(),
                    view.rank,         view.shape.data(), view.strides.data()};
      args[op_.operands_[i].position].tensor = &tensors[i];
    }
    const tw_status status =
        without_gil([&] { return tw_launch(route.plan, args.data(), workspace_address_, workspace_bytes_, stream_); });
    if (status == TW_OK) return;
    const nb::object failure = last_failure(status);
    raise(op_.planner_.attr("reword")(failure));
  }

  // Autograd must notice if it had saved a tensor that now holds something else.
  void report_writes(const Route& route) const {
    for (const size_t i : route.written) {
      if (const Torch* owner = views_[i].torch) owner->increment_versions(nb::make_tuple(objects_[i]));
    }
  }

  nb::object results(const Route& route) const {
    if (route.returned.size() < 2) return route.returned.empty() ? nb::none() : nb::borrow(objects_[route.returned[0]]);
    nb::object all = nb::steal(PyTuple_New(std::ssize(route.returned)));
    if (!all) throw nb::python_error();
    Py_ssize_t place = 0;
    for (const size_t i : route.returned) PyTuple_SetItem(all.ptr(), place++, objects_[i].inc_ref().ptr());
    return all;
  }

 private:
  // It decides the device, and whose allocator and stream are used.
  const View& first() const { return views_[0]; }
  const Torch* torch() const { return first().torch; }
  size_t bytes_of(const Route::Unwanted& matrix) const { return rows_ * matrix.columns * (matrix.dtype.bits / 8); }
  Argument argument(std::string_view name) const { return {op_.function_, name}; }
  Argument argument(size_t operand) const { return argument(op_.operands_[operand].name); }

  void use_current_stream(nb::handle given) {
    // PyTorch's allocator would reuse memory that another stream still needs.
    if (!given.is_none()) argument("stream").refuse("is not for PyTorch's tensors, which use the current stream");
    if (first().on_host()) return;
    stream_ = stream_address(torch()->current_stream(first().device.id), argument("the current stream"));
  }

  void read(size_t operand) {
    read_checked(objects_[operand], argument(operand), views_[operand]);
    const Torch* owner = views_[operand].torch;
    if (owner == nullptr) return;
    if (needs_gradient(objects_[operand], *owner)) {
      argument(operand).refuse("requires a gradient, but the kernels have none; call them under torch.no_grad()");
    }
    if (has_tangent(objects_[operand], *owner)) {
      argument(operand).refuse("has a tangent, but the kernels have no derivatives; detach it");
    }
  }

  void read_checked(nb::handle object, const Argument& argument, View& view) const {
    read_view(object, argument, stream_, view);
    if (view.device != first().device) {
      argument.refuse(
          fmt::format("is on {}, but {} is on {}", view.device_name(), op_.operands_[0].name, first().device_name()));
    }
  }

  // The mode is asked first, since a subclass's attributes may run Python.
  bool needs_gradient(nb::handle tensor, const Torch& torch) {
    if (!gradients_enabled_) gradients_enabled_ = torch.is_grad_enabled().is(Py_True);
    return *gradients_enabled_ && nb::getattr(tensor, torch.requires_grad).is(Py_True);
  }

  bool has_tangent(nb::handle tensor, const Torch& torch) {
    if (!in_forward_mode_) in_forward_mode_ = torch.is_in_forward_mode();
    return *in_forward_mode_ && torch.has_tangent(tensor).is(Py_True);
  }

  // `source` is a tensor, a function that allocates one, or None.
  void* obtain(size_t bytes, nb::handle source) {
    const Argument name = argument("workspace");
    if (source.is_none()) {
      if (!first().on_host()) name.refuse_type(fmt::format("is missing; this call needs {} bytes", bytes));
      host_workspace_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
      return host_workspace_.get();
    }
    workspace_object_ = PyCallable_Check(source.ptr()) != 0 ? source(bytes) : nb::borrow(source);
    read_checked(workspace_object_, name, workspace_);
    if (!workspace_.writable) name.refuse("is read-only");
    int64_t elements = 1;
    for (int dim = workspace_.rank - 1; dim >= 0; --dim) {
      if (workspace_.shape[dim] > 1 && workspace_.strides[dim] != elements) name.refuse("is not contiguous");
      elements *= workspace_.shape[dim];
    }
    const size_t has = elements * workspace_.dtype.bits * workspace_.dtype.lanes / 8;
    if (has < bytes) name.refuse(fmt::format("has {} bytes, but this call needs {}", has, bytes));
    if (workspace_.data == nullptr || reinterpret_cast<uintptr_t>(workspace_.data) % kWidestAccess != 0) {
      name.refuse(fmt::format("needs an address that is a multiple of {} bytes", kWidestAccess));
    }
    return workspace_.data;
  }

  const Op& op_;
  nb::handle arguments_;
  void* stream_ = nullptr;
  void* workspace_address_ = nullptr;
  size_t workspace_bytes_ = 0;
  int64_t rows_ = 0;
  std::optional<bool> gradients_enabled_, in_forward_mode_;
  std::array<nb::handle, kMaxOperands> objects_;
  std::array<nb::object, kMaxOperands> allocated_;
  std::array<View, kMaxOperands> views_;
  nb::object workspace_object_;
  View workspace_;
  std::unique_ptr<std::byte[]> host_workspace_;
};

Op::Op(std::string function, std::vector<Operand> operands, std::vector<Scalar> scalars, nb::object planner)
    : function_(std::move(function)),
      operands_(std::move(operands)),
      scalars_(std::move(scalars)),
      planner_(std::move(planner)) {
  for (const Operand& operand : operands_) positions_ = std::max(positions_, operand.position + 1);
  for (const Scalar& scalar : scalars_) positions_ = std::max(positions_, scalar.position + 1);
  if (operands_.size() > kMaxOperands || positions_ > kMaxPositions) throw nb::value_error("too many arguments");
}

const Route* Op::find_route(const Call& call, nb::handle options_id) const {
  const auto kind = kinds_.find(call.kind(options_id).text());
  if (kind == kinds_.end()) return nullptr;
  const auto& [varying_dims, by_fixed_extents] = kind->second;
  const auto routes = by_fixed_extents.find(call.fixed_extents(varying_dims).text());
  if (routes == by_fixed_extents.end()) return nullptr;
  const auto found = std::ranges::find_if(routes->second, [&](const Route& route) { return call.fits(route); });
  return found != routes->second.end() ? &*found : nullptr;
}

const Route& Op::route_for(const Call& call, nb::handle options) {
  // An option that cannot be hashed is left for the planner to refuse.
  nb::handle id = PyDict_GetItem(option_ids_.ptr(), options.ptr());
  if (id && warmups_under_way == 0) {
    if (const Route* found = find_route(call, id)) return *found;
  }
  const auto route = nb::cast<Route>(call.ask_planner(options));
  // Equal options share the first tuple that held them, and its address stands for them all.
  id = option_ids_.attr("setdefault")(options, options);
  Kind& kind = kinds_[std::string(call.kind(id).text())];
  kind.varying_dims = route.varying_dims;
  std::deque<Route>& routes = kind.by_fixed_extents[std::string(call.fixed_extents(route.varying_dims).text())];
  const auto known = std::ranges::find_if(
      routes, [&](const Route& other) { return other.plan == route.plan && other.limits == route.limits; });
  return known != routes.end() ? *known : routes.emplace_back(route);
}

nb::object Op::run(const nb::tuple& arguments, nb::handle options, nb::handle workspace, nb::handle stream) {
  Call call(*this, arguments, stream);
  const Route& route = route_for(call, options);
  call.prepare_outputs(route);
  call.broadcast_scales(route);
  call.find_workspace(route, workspace);
  call.launch(route);
  call.report_writes(route);
  return call.results(route);
}

}  // namespace tilewright::python
