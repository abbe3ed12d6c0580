#include "op.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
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
    // This decides whether [batch, tokens, hidden] is a matrix.
    if (view.rank == 3) add(view.strides[0] == view.shape[1] * view.strides[1]);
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

[[noreturn]] void refuse_number(nb::handle number, const Argument& argument) {
  argument.refuse_type(fmt::format("is of type {}; expected a tensor", nb::inst_name(number).c_str()));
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
    if (first().is_number()) refuse_number(objects_[0], argument(size_t{0}));
    if (torch() != nullptr) use_current_stream(stream);
    for (size_t i = 1; i < op.operands_.size(); ++i) {
      if (!objects_[i].is_none()) read(i);
    }
  }

  Key kind(nb::handle options_id) const {
    Key key;
    key.add_identity(options_id);
    key.add(generation);
    key.add(batch_rank_);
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

  void adapt(const Adaptation& adaptation) {
    batch_rank_ = adaptation.batch_rank;
    batch_ = first().shape;
    // What neither loop can cast, the library refuses.
    for (const size_t operand : adaptation.casts) {
      const View& view = views_[operand];
      if (!view.on_host() && view.torch != nullptr) replace(operand, view.torch->cast(objects_[operand]));
    }
    for (const Adaptation::Batched& each : adaptation.batched) merge_batch(each);
    for (const size_t operand : adaptation.casts) {
      View& view = views_[operand];
      if (view.on_host() && view.rank <= 2) cast_on_host(view, argument(operand));
    }
    for (const Adaptation::Number& each : adaptation.numbers) make_tensor(each);
    for (const size_t operand : adaptation.flat_caches) add_page_dim(views_[operand]);
  }

  // Empty unless the rows have several dimensions.
  nb::object batch_shape() const {
    const int rank = batch_rank_ > 1 ? batch_rank_ : 0;
    nb::object shape = owned(PyTuple_New(rank));
    for (int dim = 0; dim < rank; ++dim) PyTuple_SetItem(shape.ptr(), dim, nb::int_(batch_[dim]).release().ptr());
    return shape;
  }

  template <class... More>
  nb::object ask_planner(const char* method, nb::handle options, const More&... more) const {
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
    return op_.planner_.attr(method)(first().device_name().c_str(), torch() != nullptr, views, options, more...);
  }

  void prepare_outputs(const Route& route) {
    for (const size_t operand : route.written) {
      if (!views_[operand].writable) argument(operand).refuse("is read-only");
    }
    rows_ = views_[route.rows.first].shape[route.rows.second];
    for (const auto& [operand, allocate, is_batched] : route.allocated) {
      replace(operand, is_batched ? allocate(batch_shape()) : allocate(rows_));
      if (is_batched) merge_leading_dims(views_[operand], batch_rank_);
    }
  }

  // What doesn't fit is left for the library to refuse.
  void broadcast_scales(const Route& route) {
    for (const auto& [operand, shape] : route.broadcast) {
      View& view = views_[operand];
      const bool is_scalar = view.elements() == 1;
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
    if (needed != 0) workspace_address_ = given.is_none() ? allocate(needed, route) : obtain(needed, given);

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
    nb::object all = owned(PyTuple_New(std::ssize(route.returned)));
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
    if (view.is_number()) view.device = first().device;
    if (view.device != first().device) {
      argument.refuse(
          fmt::format("is on {}, but {} is on {}", view.device_name(), op_.operands_[0].name, first().device_name()));
    }
  }

  void replace(size_t operand, nb::object tensor) {
    objects_[operand] = new_tensors_[operand] = std::move(tensor);
    read_new_view(objects_[operand], argument(operand), stream_, views_[operand]);
  }

  void merge_batch(const Adaptation::Batched& batched) {
    const auto [operand, is_input, may_be_scalar] = batched;
    View& view = views_[operand];
    const auto batch = std::span(batch_).first(batch_rank_);
    if (may_be_scalar && view.elements() == 1) {
      view.rank = 1;
      return;
    }
    if (!std::equal(batch.begin(), batch.end(), view.shape.begin())) {
      argument(operand).refuse(fmt::format("has the shape [{}], but must begin with [{}], as {} does",
                                           fmt::join(std::span(view.shape).first(view.rank), ", "),
                                           fmt::join(batch, ", "), op_.operands_[0].name));
    }
    if (merge_leading_dims(view, batch_rank_)) return;
    if (!is_input || view.torch == nullptr) {
      argument(operand).refuse(
          fmt::format("has the strides [{}], but one stride must step through its first {} dimensions",
                      fmt::join(std::span(view.strides).first(view.rank), ", "), batch_rank_));
    }
    replace(operand, objects_[operand].attr("contiguous")());
    merge_leading_dims(view, batch_rank_);
  }

  void make_tensor(const Adaptation::Number& number) {
    const nb::handle value = objects_[number.operand];
    check_number(value, number, argument(number.operand));
    const int64_t rows = number.for_each_row ? first().shape[0] : 1;
    if (first().on_host()) return fill_on_host(views_[number.operand], value, number, rows);
    replace(number.operand, torch()->filled(value, rows, number.rank, name_of(number.dtype).data(), objects_[0]));
  }

  // The mode is asked first, since a subclass's attributes may run Python.
  bool needs_gradient(nb::handle tensor, const Torch& torch) {
    if (!gradients_enabled_) gradients_enabled_ = torch.is_grad_enabled().is(Py_True);
    return *gradients_enabled_ && owned(PyObject_GetAttr(tensor.ptr(), torch.requires_grad.ptr())).is(Py_True);
  }

  bool has_tangent(nb::handle tensor, const Torch& torch) {
    if (!in_forward_mode_) in_forward_mode_ = torch.is_in_forward_mode();
    return *in_forward_mode_ && torch.has_tangent(tensor).is(Py_True);
  }

  void* allocate(size_t bytes, const Route& route) {
    const Argument name = argument("workspace");
    if (route.allocate_workspace.is_none()) {
      if (!first().on_host()) name.refuse_type(fmt::format("is missing; this call needs {} bytes", bytes));
      workspace_.own_memory = std::make_unique_for_overwrite<std::byte[]>(bytes);
      return workspace_.own_memory.get();
    }
    // Where this fails, torch.empty either does better or raises PyTorch's own exception.
    workspace_tensor_ = allocate_bytes(objects_[0], first().device, static_cast<int64_t>(bytes));
    if (workspace_tensor_ != nullptr) return workspace_tensor_->tensor.data;
    workspace_object_ = route.allocate_workspace(bytes);
    read_new_view(workspace_object_, name, stream_, workspace_);
    return workspace_.data;
  }

  // `source` is a tensor, or a function that allocates one.
  void* obtain(size_t bytes, nb::handle source) {
    const Argument name = argument("workspace");
    workspace_object_ = PyCallable_Check(source.ptr()) != 0 ? source(bytes) : nb::borrow(source);
    read_checked(workspace_object_, name, workspace_);
    if (workspace_.is_number()) refuse_number(workspace_object_, name);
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
  int batch_rank_ = 1;
  std::array<int64_t, kMaxRank> batch_;
  std::optional<bool> gradients_enabled_, in_forward_mode_;
  std::array<nb::handle, kMaxOperands> objects_;
  std::array<nb::object, kMaxOperands> new_tensors_;
  std::array<View, kMaxOperands> views_;
  nb::object workspace_object_;
  OwnedTensor workspace_tensor_;
  View workspace_;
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

Op::Kind& Op::kind_of(const Call& call, nb::handle options_id) {
  const Key key = call.kind(options_id);
  const auto found = kinds_.find(key.text());
  return found != kinds_.end() ? found->second : kinds_[std::string(key.text())];
}

Op::Kind& Op::adapt(Call& call, nb::handle options) {
  // An option that cannot be hashed is left for the planner to refuse.
  nb::handle id = PyDict_GetItem(option_ids_.ptr(), options.ptr());
  Kind* kind = id ? &kind_of(call, id) : nullptr;
  if (kind == nullptr || !kind->adaptation) {
    auto adaptation = nb::cast<Adaptation>(call.ask_planner("adapt", options));
    // Equal options share the first tuple that held them, and its address stands for them all.
    id = option_ids_.attr("setdefault")(options, options);
    kind = &kind_of(call, id);
    // Another thread may have set it meanwhile, and be using it.
    if (!kind->adaptation) kind->adaptation = std::move(adaptation);
  }
  if (kind->adaptation->changes_nothing()) return *kind;
  call.adapt(*kind->adaptation);
  return kind_of(call, id);
}

const Route* Op::find_route(const Kind& kind, const Call& call) {
  if (kind.by_fixed_extents.empty()) return nullptr;
  const auto routes = kind.by_fixed_extents.find(call.fixed_extents(kind.varying_dims).text());
  if (routes == kind.by_fixed_extents.end()) return nullptr;
  const auto found = std::ranges::find_if(routes->second, [&](const Route& route) { return call.fits(route); });
  return found != routes->second.end() ? &*found : nullptr;
}

const Route& Op::route_for(Kind& kind, const Call& call, nb::handle options) {
  if (warmups_under_way == 0) {
    if (const Route* found = find_route(kind, call)) return *found;
  }
  const auto route = nb::cast<Route>(call.ask_planner("route", options, call.batch_shape()));
  kind.varying_dims = route.varying_dims;
  std::deque<Route>& routes = kind.by_fixed_extents[std::string(call.fixed_extents(route.varying_dims).text())];
  const auto known = std::ranges::find_if(
      routes, [&](const Route& other) { return other.plan == route.plan && other.limits == route.limits; });
  return known != routes.end() ? *known : routes.emplace_back(route);
}

nb::object Op::run(const nb::tuple& arguments, nb::handle options, nb::handle workspace, nb::handle stream) {
  Call call(*this, arguments, stream);
  const Route& route = route_for(adapt(call, options), call, options);
  call.prepare_outputs(route);
  call.broadcast_scales(route);
  call.find_workspace(route, workspace);
  call.launch(route);
  call.report_writes(route);
  return call.results(route);
}

}  // namespace tilewright::python
