#include "tests/backends/gpu/mock.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>
#include <string_view>
#include <utility>

#include "backends/cuda/cuda_api.h"
#include "backends/hip/hip_api.h"

// The numbers here are written from the vendors' headers, not taken from the declarations under test.
namespace {

using tilewright::test::Mock;
using Object = Mock::Object;

constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kInvalidImage = 200;
constexpr int kNotFound = 500;

Mock state;
std::mutex turn;
thread_local bool is_cuda = true;
thread_local int last_error = 0;  // as in ROCm 7, where a success leaves it

struct Refusal {
  int status;
};

void require(bool condition, const char* rule) {
  if (condition) return;
  state.misuses.emplace_back(rule);
  throw Refusal{kInvalidValue};
}

void switch_to_calling_thread() {
  const std::thread::id caller = std::this_thread::get_id();
  const std::thread::id last = std::exchange(state.last_caller, caller);
  if (last == caller || last == std::thread::id()) return;
  const Mock::PerThread own = state.other_callers[caller];
  state.other_callers[last] = {std::exchange(state.context_stack, own.context_stack),
                               std::exchange(state.hip_device, own.hip_device),
                               std::exchange(state.capture_mode, own.capture_mode)};
}

// TW_MOCK_FAILS names a call that fails, for tests in another process.
template <class Body>
int answer(const char* name, const Body& body) {
  const std::lock_guard lock(turn);
  switch_to_calling_thread();
  is_cuda = std::string_view(name).starts_with("cu");
  const char* failing = std::getenv("TW_MOCK_FAILS");
  if (failing != nullptr && std::string_view(failing) == name) return last_error = kInvalidValue;
  if (const auto found = state.injected.find(name); found != state.injected.end()) return last_error = found->second;
  try {
    body();
  } catch (const Refusal& refusal) {
    return last_error = refusal.status;
  }
  return 0;
}

int current_card() {
  if (!is_cuda) return state.hip_device;
  require(!state.context_stack.empty(), "a context must be current");
  return state.context_stack.back()->card;
}

void require_card(int card) { require(card >= 0 && card < state.cards, "the device must exist"); }
void require_no_capture() { require(!state.capturing || state.capture_mode == 2, "this call ends a capture"); }

void* create(Object object) {
  object.card = current_card();
  void* handle =
      ::operator new(object.kind == "memory" || object.kind == "pinned" ? object.bytes : 1, std::align_val_t{256});
  state.objects[handle] = std::move(object);
  return handle;
}

Object& find(void* handle, const char* kind) {
  const auto found = state.objects.find(handle);
  require(found != state.objects.end() && found->second.kind == kind, "a handle must be live and of the right kind");
  require(found->second.card == current_card(), "a handle's device must be current");
  return found->second;
}

void destroy(void* handle, const char* kind) {
  find(handle, kind);
  state.objects.erase(handle);
  ::operator delete(handle, std::align_val_t{256});
}

void require_memory(const void* start, size_t bytes) {
  auto found = state.objects.upper_bound(const_cast<void*>(start));
  require(found != state.objects.begin(), "an address must be in device memory");
  --found;
  const size_t offset = static_cast<const char*>(start) - static_cast<const char*>(found->first);
  require(offset + bytes <= find(found->first, "memory").bytes, "a range must be inside one allocation");
}

std::vector<std::function<void()>>& queue_of(void* stream) {
  current_card();
  if (stream != nullptr) find(stream, "stream");
  return state.queued[stream];
}

Object* capture_of(void* stream) {
  void* graph = stream == nullptr ? nullptr : find(stream, "stream").graph;
  return graph == nullptr ? nullptr : &find(graph, "graph");
}

void enqueue(void* stream, const std::function<void()>& work) {
  Object* graph = capture_of(stream);
  if (graph == nullptr) return queue_of(stream).push_back(work);
  graph->work.emplace_back([work] { enqueue(state.replaying_on, work); });
}

// Another library's kernel really runs, and may wait for other threads meanwhile.
void launch_for_library(void* stream, const std::function<void()>& kernel) {
  if (Object* graph = capture_of(stream)) {
    graph->work.emplace_back([kernel] { launch_for_library(state.replaying_on, kernel); });
    return;
  }
  ++state.library_kernels;
  enqueue(stream, [kernel] {
    turn.unlock();
    kernel();
    turn.lock();
    switch_to_calling_thread();
  });
}

void run_queue(void* stream, const std::function<bool()>& is_done) {
  require(capture_of(stream) == nullptr, "a stream that is being captured must not be waited for");
  for (auto& queue = queue_of(stream); !queue.empty() && !is_done(); queue.erase(queue.begin())) queue.front()();
}

void record_event(void* event, void* stream) {
  Object& recorded = find(event, "event");
  recorded.recorded_at = static_cast<float>(state.launches.size() + state.library_kernels);
  recorded.stream = stream;
  recorded.complete = false;
  enqueue(stream, [event] {
    if (state.objects.contains(event)) state.objects.at(event).complete = true;
  });
}

void allocate(void** memory, size_t bytes, const char* kind) {
  require_no_capture();
  require(bytes != 0, "an allocation must not be empty");
  if (bytes > Mock::kLargestAllocation) throw Refusal{kOutOfMemory};
  *memory = create({.kind = kind, .bytes = bytes});
}

void copy(void* to, bool to_device, const void* from, bool from_device, size_t bytes, void* stream) {
  if (to_device) require_memory(to, bytes);
  if (from_device) require_memory(from, bytes);
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

void get_function(void** function, void* module, const char* name) {
  // A mock binary is the ELF magic and then the name of its one function. A real one has any function.
  constexpr char kElfClass64 = 2;
  const char* after_magic = find(module, "module").code + 4;
  if (*after_magic != kElfClass64 && std::string_view(after_magic) != name) throw Refusal{kNotFound};
  *function = create({.kind = "function", .bytes = is_cuda ? 48U << 10 : 64U << 10, .module = module});
}

void launch(Mock::Launch launch, void** arguments, void** extra) {
  const Object& function = find(launch.function, "function");
  require(std::string_view(find(function.module, "module").code).starts_with("\177ELF"), "the code must stay in place");
  require(launch.grid[0] != 0 && launch.block[0] != 0 && launch.block[0] <= 1024, "the grid must be valid");
  require(launch.shared_bytes <= function.bytes, "this much shared memory must be allowed");
  require(arguments != nullptr && extra == nullptr, "the arguments must come in one way");
  queue_of(launch.stream);
  launch.arguments.assign(static_cast<const char*>(arguments[0]), Mock::kRecordedArgumentBytes);
  if (state.host_kernel) enqueue(launch.stream, state.host_kernel(arguments[0]));
  Object* graph = capture_of(launch.stream);
  if (graph == nullptr) return state.launches.push_back(std::move(launch));
  graph->work.emplace_back([launch] { state.launches.emplace_back(launch).stream = state.replaying_on; });
}

// Adds it to the file that TW_MOCK_HSA_JOURNAL names.
void note_hsa_setting() {
  const char* journal = std::getenv("TW_MOCK_HSA_JOURNAL");
  const char* setting = std::getenv("HSA_NO_SCRATCH_RECLAIM");
  if (journal != nullptr) std::ofstream(journal, std::ios::app) << (setting != nullptr ? setting : "unset") << "\n";
}

const char* name_of(int status) {
  if (status == kOutOfMemory) return "OUT_OF_MEMORY";
  return status == kInvalidValue ? "INVALID_VALUE" : nullptr;
}

}  // namespace

#define TW_EXPORT extern "C" __attribute__((visibility("default")))
// NOLINTBEGIN(bugprone-macro-parentheses): the parameters of a definition bring their own.
#define TW_CALL(name, parameters, ...)          \
  TW_EXPORT int name parameters {               \
    return answer(#name, [&] { __VA_ARGS__; }); \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define TW_CALLS(cuda_name, hip_name, parameters, ...) \
  TW_CALL(cuda_name, parameters, __VA_ARGS__) TW_CALL(hip_name, parameters, __VA_ARGS__)

TW_EXPORT Mock* mock_state() { return &state; }

// clang-format off
TW_CALLS(cuInit, hipInit, (unsigned flags), require(flags == 0, "the flags must be zero"); note_hsa_setting())
TW_CALLS(cuDriverGetVersion, hipRuntimeGetVersion, (int* version), *version = state.driver_version)
TW_CALLS(cuDeviceGetCount, hipGetDeviceCount, (int* count), *count = state.cards)
TW_CALLS(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char* text, int length, int device),
         require_card(device);
         std::snprintf(text, length, "0000:%02x:00.0", 0x17 + (state.is_one_sliced_card ? 0 : device)))
TW_CALLS(cuDeviceGetUuid_v2, hipDeviceGetUuid, (std::array<unsigned char, 16>* uuid, int device),
         require_card(device);
         uuid->fill(0xa0 + device))

TW_CALLS(cuMemAlloc_v2, hipMalloc, (void** memory, size_t bytes), allocate(memory, bytes, "memory"))
TW_CALLS(cuMemGetInfo_v2, hipMemGetInfo, (size_t* free, size_t* total),
         current_card();
         *free = state.free_bytes;
         *total = 2 * state.free_bytes)
TW_CALLS(cuMemHostAlloc, hipHostMalloc, (void** memory, size_t bytes, unsigned flags),
         require(flags == 0, "pinned memory must be of the plain kind");
         allocate(memory, bytes, "pinned"))
TW_CALLS(cuMemFreeHost, hipHostFree, (void* memory), require_no_capture(); destroy(memory, "pinned"))
TW_CALLS(cuMemFree_v2, hipFree, (void* memory), require_no_capture(); destroy(memory, "memory"))
TW_CALLS(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, (void* to, const void* from, size_t bytes, void* stream),
         copy(to, true, from, false, bytes, stream))
TW_CALLS(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, (void* to, const void* from, size_t bytes, void* stream),
         copy(to, false, from, true, bytes, stream))
TW_CALLS(cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync, (void* to, const void* from, size_t bytes, void* stream),
         copy(to, true, from, true, bytes, stream))
TW_CALLS(cuMemsetD8Async, hipMemsetD8Async, (void* to, unsigned char byte, size_t bytes, void* stream),
         require_memory(to, bytes);
         enqueue(stream, [=] { std::memset(to, byte, bytes); }))

TW_CALLS(cuStreamCreate, hipStreamCreateWithFlags, (void** stream, unsigned flags),
         require(flags == 1, "a stream must not synchronise with the default one");
         *stream = create({.kind = "stream"}))
TW_CALLS(cuStreamDestroy_v2, hipStreamDestroy, (void* stream), destroy(stream, "stream"))
TW_CALLS(cuStreamSynchronize, hipStreamSynchronize, (void* stream),
         require_no_capture();
         run_queue(stream, [] { return false; }))
TW_CALLS(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (int* mode),
         std::swap(*mode, state.capture_mode))

TW_CALLS(cuStreamBeginCapture_v2, hipStreamBeginCapture, (void* stream, int mode),
         require(mode == 1 && capture_of(stream) == nullptr, "a capture must be its stream's only one, and local");
         find(stream, "stream").graph = create({.kind = "graph"}))
TW_CALLS(cuStreamEndCapture, hipStreamEndCapture, (void* stream, void** graph),
         require(capture_of(stream) != nullptr, "a capture must have begun");
         *graph = std::exchange(find(stream, "stream").graph, nullptr))
TW_CALLS(cuGraphDestroy, hipGraphDestroy, (void* graph), destroy(graph, "graph"))
TW_CALLS(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags,
         (void** executable, void* graph, unsigned long long flags),
         require(flags == 0, "an executable must be of the plain kind");
         *executable = create({.kind = "executable", .work = find(graph, "graph").work}))
TW_CALLS(cuGraphUpload, hipGraphUpload, (void* executable, void* stream),
         find(executable, "executable");
         queue_of(stream))
TW_CALLS(cuGraphLaunch, hipGraphLaunch, (void* executable, void* stream),
         state.replaying_on = stream;
         for (const auto& work : find(executable, "executable").work) work())
TW_CALLS(cuGraphExecDestroy, hipGraphExecDestroy, (void* executable), destroy(executable, "executable"))

TW_CALLS(cuModuleLoadData, hipModuleLoadData, (void** module, const char* code),
         require_no_capture();
         if (!std::string_view(code).starts_with("\177ELF")) throw Refusal{kInvalidImage};
         *module = create({.kind = "module", .code = code}))
TW_CALLS(cuModuleUnload, hipModuleUnload, (void* module),
         require_no_capture();
         for (const auto& [handle, object] : std::map(state.objects)) {
           if (object.module == module) destroy(handle, "function");
         }
         destroy(module, "module"))
TW_CALLS(cuModuleGetFunction, hipModuleGetFunction, (void** function, void* module, const char* name),
         get_function(function, module, name))
TW_CALLS(cuLaunchKernel, hipModuleLaunchKernel,
         (void* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared,
          void* stream, void** arguments, void** extra),
         launch({function, {gx, gy, gz}, {bx, by, bz}, shared, stream}, arguments, extra))

TW_CALLS(cuEventCreate, hipEventCreateWithFlags, (void** event, unsigned flags),
         *event = create({.kind = "event", .timed = (flags & 2) == 0}))
TW_CALLS(cuEventDestroy_v2, hipEventDestroy, (void* event), destroy(event, "event"))
TW_CALLS(cuEventRecord, hipEventRecord, (void* event, void* stream), record_event(event, stream))
TW_CALLS(cuEventSynchronize, hipEventSynchronize, (void* event),
         const Object& awaited = find(event, "event");
         run_queue(awaited.stream, [&] { return awaited.complete; }))
TW_CALLS(cuEventElapsedTime, hipEventElapsedTime, (float* milliseconds, void* start, void* end),
         require(find(start, "event").timed && find(end, "event").timed, "the events must keep time");
         require(find(start, "event").recorded_at >= 0 && find(end, "event").complete, "the events must have happened");
         *milliseconds = find(end, "event").recorded_at - find(start, "event").recorded_at)

// For the mock of a library that builds on the driver.
TW_CALLS(cuMockCard, hipMockCard, (int* card), *card = current_card())
TW_CALLS(cuMockRequireMemory, hipMockRequireMemory, (const void* start, size_t bytes),
         require_memory(start, bytes))
TW_CALLS(cuMockIsCapturing, hipMockIsCapturing, (void* stream, bool* is_capturing),
         *is_capturing = capture_of(stream) != nullptr)
TW_CALLS(cuMockLaunch, hipMockLaunch, (void* stream, const std::function<void()>* kernel),
         launch_for_library(stream, *kernel))

// An H100, and an sm_87 or what a test says.
TW_CALL(cuGetErrorName, (int status, const char** name),
        *name = name_of(status);
        if (*name == nullptr) throw Refusal{kInvalidValue})
TW_CALL(cuDeviceGet, (int* device, int ordinal), require_card(ordinal); *device = ordinal)
TW_CALL(cuDeviceGetName, (char* name, int length, int), std::strncpy(name, "Mock GPU", length))
TW_CALL(cuDeviceTotalMem_v2, (size_t* bytes, int), *bytes = size_t{81079} << 20)
TW_CALL(cuDeviceGetAttribute, (int* value, int attribute, int device),
        std::map<int, int> values{{16, 132}, {18, 0}, {38, 50 << 20}, {39, 2048}, {75, 9 - device % 2},
                                  {76, device % 2 * 7}, {81, 233472}, {82, 65536}, {97, 232448}, {106, 32}, {111, 1024}};
        for (const auto& [changed, its_value] : state.attributes) values[changed] = its_value;
        if (attribute == 133 && state.driver_version < 12030) throw Refusal{kInvalidValue};
        values.emplace(133, 0);
        require(values.contains(attribute), "the attribute must be known");
        *value = values.at(attribute))
TW_CALL(cuDevicePrimaryCtxRetain, (Mock::Context** context, int device),
        *context = &state.primary_contexts.at(device);
        ++(*context)->references)
TW_CALL(cuDevicePrimaryCtxRelease_v2, (int device),
        require(state.primary_contexts.at(device).references-- > 0, "a context must have been retained"))
TW_CALL(cuCtxGetCurrent, (void** context),
        *context = state.context_stack.empty() ? nullptr : state.context_stack.back())
TW_CALL(cuCtxGetDevice, (int* device), *device = current_card())
TW_CALL(cuCtxPushCurrent_v2, (Mock::Context* context),
        require(context->references > 0, "a context must be alive");
        state.context_stack.push_back(context))
TW_CALL(cuCtxPopCurrent_v2, (void**), current_card(); state.context_stack.pop_back())
TW_CALL(cuFuncSetAttribute, (void* function, int attribute, int value),
        require(attribute == 8 && value <= 232448, "the attribute must be a size of shared memory that the card has");
        find(function, "function").bytes = value)
TW_CALL(cuLaunchKernelEx, (const tilewright::CudaApi::LaunchConfig* config, void* function, void** arguments, void** extra),
        require(config->attribute_count == 1 && config->attributes->id == 6, "the one attribute must be the early start");
        launch({function, config->grid, config->block, config->shared_bytes, config->stream, {},
                config->attributes->value[0] == 1}, arguments, extra))
TW_CALL(cuTensorMapEncodeTiled,
        (Mock::TensorMap* map, int type, unsigned rank, void* base, const uint64_t* sizes, const uint64_t* strides,
         const uint32_t* box, const uint32_t* steps, int interleave, int swizzle, int, int fill),
        current_card();
        require(reinterpret_cast<uintptr_t>(map) % 64 == 0 && rank >= 1 && rank <= 5, "the map must be valid");
        require(std::count(steps, steps + rank, 1U) == rank && interleave == 0 && fill == 0, "the copy must be plain");
        *map = {.base = base, .type = type, .swizzle = swizzle, .rank = rank};
        std::copy_n(sizes, rank, map->sizes.begin());
        std::copy_n(strides, rank - 1, map->strides.begin());
        std::copy_n(box, rank, map->box.begin()))

// An MI300X, and an MI210.
TW_EXPORT int hipGetLastError() { return std::exchange(last_error, 0); }
TW_EXPORT const char* hipGetErrorName(int status) { return name_of(status) != nullptr ? name_of(status) : "UNKNOWN"; }
TW_CALL(hipGetDevice, (int* device), *device = state.hip_device)
TW_CALL(hipSetDevice, (int device), require_card(device); state.hip_device = device)
TW_CALL(hipGetDevicePropertiesR0600, (tilewright::HipProperties* properties, int device),
        require_card(device);
        const bool is_mi300 = device % 2 == 0;
        *properties = {.memory_bytes = size_t{is_mi300 ? 196592U : 65520U} << 20,
                       .shared_bytes = 64 << 10, .compute_units = is_mi300 ? 304 : 104, .l2_bytes = 8 << 20};
        std::strncpy(properties->name.data(), "AMD Radeon Graphics", 255);
        std::strncpy(properties->arch.data(), is_mi300 ? "gfx942:sramecc+:xnack-" : "gfx90a", 255))
// clang-format on
