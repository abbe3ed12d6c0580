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

// Everything about a call that decides its route, but for its run-time sizes.
class Key {
 public:
  template <class T>
  void add(const T& value) {
    std::memcpy(bytes_.data() + size_, &value, sizeof value);
    size_ += sizeof value;
  }

  void add(const Operand& operand, const View& view) {
    add(static_cast<uint8_t>(view.rank));
    if (!view.present()) return;
    add(view.dtype);
    add(static_cast<uint8_t>(operand.aligned ? view.alignment() : 0));
    add(view.last_dim_is_dense());
    for (int dim = 0; dim < view.rank; ++dim) {
      if ((operand.varying_dims >> dim & 1) == 0) add(view.shape[dim]);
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
  std::array<char, (kMaxFields + 1) * kBytesOfTensor> bytes_;
  size_t size_ = 0;
};

void* stream_address(nb::handle stream, const Argument& argument) {
  uintptr_t address = 0;
  if (!nb::try_cast(stream, address)) argument.refuse_type("must be the address of a stream, as an integer");
  return std::bit_cast<void*>(address);
}

double scale_of(nb::handle scale, const Argument& argument) {
  double value = 0;
  if (scale.is_none()) return value;
  if (!nb::try_cast(scale, value)) argument.refuse_type("must be a number");
  // The library would take zero for the default.
  if (static_cast<float>(value) == 0) argument.refuse("is zero");
  return value;
}

}  // namespace

// One call's tensors, and what must live until its launch has been enqueued.
class Op::Call {
 public:
  Call(const Op& op, const nb::tuple& tensors, nb::handle stream) : op_(op) {
    if (tensors.size() != op.operands_.size()) throw nb::value_error("the count of tensors is wrong");
    for (size_t i = 0; i < op.operands_.size(); ++i) objects_[i] = PyTuple_GetItem(tensors.ptr(), i);
    if (!stream.is_none()) launch_.stream = stream_address(stream, argument("stream"));
    read(0);
    if (torch() != nullptr) use_current_stream(stream);
    for (size_t i = 1; i < op.operands_.size(); ++i) {
      if (!objects_[i].is_none()) read(i);
    }
  }

  Key key() const {
    Key key;
    key.add(first().device);
    key.add(torch() != nullptr);
    if (first().on_host()) key.add_host_device();
    for (size_t i = 0; i < op_.operands_.size(); ++i) key.add(op_.operands_[i], views_[i]);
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
      nb::list shape;
      for (int dim = 0; dim < view.rank; ++dim) shape.append(view.shape[dim]);
      views.append(view.present() ? nb::object(nb::make_tuple(view.dtype_name().c_str(), nb::tuple(shape),
                                                              view.alignment(), view.last_dim_is_dense()))
                                  : nb::none());
    }
    return op_.planner_.attr("route")(first().device_name().c_str(), torch() != nullptr, views, options);
  }

  void allocate_outputs(const Route& route) {
    for (const auto& [operand, allocate] : route.allocated) {
      objects_[operand] = allocated_[operand] = allocate(rows());
      read_view(objects_[operand], argument(operand), launch_.stream, views_[operand]);
    }
  }

  void find_workspace(const Route& route, nb::handle given) {
    launch_.workspace_bytes = tw_plan_workspace_bytes(route.plan);
    size_t needed = launch_.workspace_bytes;
    for (const Route::Unwanted& matrix : route.unwanted) needed = aligned_size(needed) + bytes_of(matrix);
    if (needed != 0) launch_.workspace = obtain(needed, given.is_none() ? nb::handle(route.allocate_workspace) : given);

    size_t offset = launch_.workspace_bytes;
    for (const Route::Unwanted& matrix : route.unwanted) {
      offset = aligned_size(offset);
      views_[matrix.operand] = {.data = static_cast<char*>(launch_.workspace) + offset,
                                .dtype = matrix.dtype,
                                .rank = 2,
                                .shape = {rows(), matrix.columns},
                                .strides = {matrix.columns, 1}};
      offset += bytes_of(matrix);
    }
  }

  void launch(const Route& route, nb::handle softmax_scale) {
    launch_.plan = route.plan;
    launch_.softmax_scale = scale_of(softmax_scale, argument("softmax_scale"));
    std::array<tw_tensor, kMaxFields> tensors;
    std::array<const tw_tensor*, kMaxFields> fields{};
    for (size_t i = 0; i < op_.operands_.size(); ++i) {
      const View& view = views_[i];
      if (!view.present()) continue;
      tensors[i] = {sizeof(tw_tensor), view.data,         view.library_dtype(),
                    view.rank,         view.shape.data(), view.strides.data()};
      fields[op_.operands_[i].field] = &tensors[i];
    }
    const tw_status status = without_gil([&] { return op_.entry_.call(fields.data(), launch_); });
    if (status == TW_OK) return;
    const nb::object failure = last_failure(status);
    raise(op_.planner_.attr("reword")(failure));
  }

  // Autograd must notice if it had saved a tensor that now holds something else.
  void report_writes() const {
    for (size_t i = 0; i < op_.operands_.size(); ++i) {
      const Torch* owner = views_[i].torch;
      if (owner != nullptr && op_.operands_[i].written && !allocated_[i])
        owner->increment_versions(nb::make_tuple(objects_[i]));
    }
  }

  nb::object results() const {
    std::array<nb::handle, 2> found{nb::none(), nb::none()};
    size_t count = 0;
    for (size_t i = 0; i < op_.operands_.size(); ++i) {
      if (op_.operands_[i].returned) found.at(count++) = objects_[i];
    }
    return count == 2 ? nb::object(nb::make_tuple(found[0], found[1])) : nb::borrow(found[0]);
  }

 private:
  // It decides the device, and whose allocator and stream are used.
  const View& first() const { return views_[0]; }
  const Torch* torch() const { return first().torch; }
  int64_t rows() const { return first().shape[op_.rows_dim_]; }
  size_t bytes_of(const Route::Unwanted& matrix) const { return rows() * matrix.columns * (matrix.dtype.bits / 8); }
  Argument argument(std::string_view name) const { return {op_.function_, name}; }
  Argument argument(size_t operand) const { return argument(op_.operands_[operand].name); }

  void use_current_stream(nb::handle given) {
    // PyTorch's allocator would reuse memory that another stream still needs.
    if (!given.is_none()) argument("stream").refuse("is not for PyTorch's tensors, which use the current stream");
    if (first().on_host()) return;
    launch_.stream = stream_address(torch()->current_stream(first().device.id), argument("the current stream"));
  }

  void read(size_t operand) {
    read_checked(objects_[operand], argument(operand), op_.operands_[operand].written, views_[operand]);
    const Torch* owner = views_[operand].torch;
    if (owner == nullptr) return;
    if (needs_gradient(objects_[operand], *owner)) {
      argument(operand).refuse("requires a gradient, but the kernels have none; call them under torch.no_grad()");
    }
    if (has_tangent(objects_[operand], *owner)) {
      argument(operand).refuse("has a tangent, but the kernels have no derivatives; detach it");
    }
  }

  void read_checked(nb::handle object, const Argument& argument, bool written, View& view) const {
    read_view(object, argument, launch_.stream, view);
    if (view.device != first().device) {
      argument.refuse(
          fmt::format("is on {}, but {} is on {}", view.device_name(), op_.operands_[0].name, first().device_name()));
    }
    if (written && !view.writable) argument.refuse("is read-only");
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
    read_checked(workspace_object_, name, true, workspace_);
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
  Launch launch_;
  std::optional<bool> gradients_enabled_, in_forward_mode_;
  std::array<nb::handle, kMaxFields> objects_;
  std::array<nb::object, kMaxFields> allocated_;
  std::array<View, kMaxFields> views_;
  nb::object workspace_object_;
  View workspace_;
  std::unique_ptr<std::byte[]> host_workspace_;
};

Op::Op(std::string function, const EntryPoint& entry, std::vector<Operand> operands, int rows_dim, nb::object planner)
    : function_(std::move(function)),
      entry_(entry),
      operands_(std::move(operands)),
      rows_dim_(rows_dim),
      planner_(std::move(planner)) {}

const Route& Op::route_for(const Call& call, nb::handle options) {
  Key key = call.key();
  // An option that cannot be hashed is left for the planner to refuse.
  nb::handle id = PyDict_GetItem(option_ids_.ptr(), options.ptr());
  if (id && warmups_under_way == 0) {
    key.add_identity(id);
    if (const auto found = routes_.find(key.text()); found != routes_.end()) {
      for (const Route& route : found->second) {
        if (call.fits(route)) return route;
      }
    }
    key = call.key();
  }
  const auto route = nb::cast<Route>(call.ask_planner(options));
  // Equal options share the first tuple that held them, and its address stands for them all.
  id = option_ids_.attr("setdefault")(options, options);
  key.add_identity(id);
  std::deque<Route>& routes = routes_[std::string(key.text())];
  const auto known = std::ranges::find_if(
      routes, [&](const Route& other) { return other.plan == route.plan && other.limits == route.limits; });
  return known != routes.end() ? *known : routes.emplace_back(route);
}

nb::object Op::run(const nb::tuple& tensors, nb::handle options, nb::handle workspace, nb::handle stream,
                   nb::handle softmax_scale) {
  Call call(*this, tensors, stream);
  const Route& route = route_for(call, options);
  call.allocate_outputs(route);
  call.find_workspace(route, workspace);
  call.launch(route, softmax_scale);
  call.report_writes();
  return call.results();
}

}  // namespace tilewright::python
