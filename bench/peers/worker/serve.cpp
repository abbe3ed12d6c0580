#include "bench/peers/worker/serve.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "bench/peers/protocol.h"
#include "bench/peers/worker/subject.h"
#include "plan/op.h"
#include "plan/registry.h"

namespace tilewright::peers {
namespace {

using Json = nlohmann::json;

class MappedOperands {
 public:
  MappedOperands() : bytes_(lseek(kOperandsDescriptor, 0, SEEK_END)) {
    data_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, kOperandsDescriptor, 0);
    if (data_ == MAP_FAILED) fail(ErrorKind::io, "cannot map the operands");
  }
  ~MappedOperands() { munmap(data_, bytes_); }
  MappedOperands(const MappedOperands&) = delete;
  MappedOperands& operator=(const MappedOperands&) = delete;

  std::vector<Tensor> views(const Signature& signature, const Json& operands) const {
    std::vector<Tensor> views(signature.operands.size());
    for (const Json& operand : operands) {
      const auto spec =
          std::ranges::find(signature.operands, operand.at("name").get<std::string>(), &OperandSpec::name);
      Tensor& view = views.at(spec - signature.operands.begin());
      view = {static_cast<std::byte*>(data_) + operand.at("offset").get<int64_t>(), spec->dtype,
              static_cast<int>(spec->dims.size())};
      std::ranges::copy(operand.at("shape").get<std::vector<int64_t>>(), view.shape.begin());
      std::ranges::copy(operand.at("strides").get<std::vector<int64_t>>(), view.strides.begin());
    }
    return views;
  }

 private:
  size_t bytes_;
  void* data_;
};

class Worker {
 public:
  Worker(std::string implementation, const std::string& device)
      : implementation_(std::move(implementation)), runtime_(device), device_(runtime_.device()), stream_(device_) {}

  Json answer(const Json& request) {
    try {
      Json reply = Json::object();
      if (request.at("do") == "load") reply = load(request);
      if (request.at("do") == "time") reply = time(request);
      if (request.at("do") == "check") subject_->run_once(request.at("variant"));
      reply["status"] = status::kOk;
      return reply;
    } catch (const Dropped& dropped) {
      return {{"status", dropped.status}, {"reason", dropped.reason}};
    } catch (const std::exception& error) {
      return {{"status", device_works() ? status::kRefused : status::kCrashed}, {"reason", error.what()}};
    }
  }

 private:
  Json load(const Json& request) {
    subject_.reset();
    operands_.emplace();
    const Problem problem = parse_problem(request.at("problem").get<std::string>());
    const Signature signature = op_of(problem).signature(problem, runtime_.info().target);
    job_.emplace(Job{runtime_, stream_.get(), problem, operands_->views(signature, request.at("operands")),
                     request.at("scalars"), request.at("copies")});
    subject_ = implementation_ == "copy"       ? make_copy(*job_)
               : implementation_ == "cublaslt" ? make_cublaslt(*job_)
                                               : make_ours(implementation_, *job_);
    launch(0, 1);
    device_.synchronize(stream_.get());
    const Subject::Description description = subject_->describe();
    return {{"version", description.version},
            {"variants", description.variants},
            {"copied_bytes", description.copied_bytes}};
  }

  Json time(const Json& request) {
    const Burst burst{request.at("variant"), request.at("fills"), request.at("warm_launches"),
                      request.at("timed_launches")};
    if (burst.fills > 0 && filled_.bytes() == 0) {
      constexpr int64_t kPage = 4096;
      filled_ = DeviceBuffer(device_, runtime_.info().memory_bytes / kFillsInMemory / kPage * kPage);
    }
    Timing timing;
    const auto started = std::chrono::steady_clock::now();
    const double all_us = device_.time_us(stream_.get(), [&] {
      for (int i = 0; i < burst.fills; ++i) device_.fill(filled_.data(), 0x5a, filled_.bytes(), stream_.get());
      launch(burst.variant, burst.warm_launches);
      timing.device_us = device_.time_us(stream_.get(), [&] {
        launch(burst.variant, burst.timed_launches);
        timing.host_us = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - started).count();
      });
    });
    return {{"device_us", timing.device_us}, {"prelude_us", all_us - timing.device_us}, {"host_us", timing.host_us}};
  }

  void launch(int variant, int count) {
    for (int i = 0; i < count; ++i) {
      subject_->launch(variant);
      subject_->advance();
    }
  }

  bool device_works() {
    try {
      device_.synchronize(stream_.get());
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  std::string implementation_;
  Runtime runtime_;
  Device& device_;
  OwnedStream stream_;
  DeviceBuffer filled_;
  std::optional<MappedOperands> operands_;
  std::optional<Job> job_;
  std::unique_ptr<Subject> subject_;
};

// Empty once the driver has gone.
std::string read_request() {
  std::string line;
  std::array<char, 4096> piece;
  while (!line.ends_with('\n')) {
    const ssize_t count = read(kChannelDescriptor, piece.data(), piece.size());
    if (count <= 0) return "";
    line.append(piece.data(), count);
  }
  return line;
}

}  // namespace

int serve(const std::string& implementation, const std::string& device) {
  // A compiler that inherited the channel would hide this process's end from the driver.
  if (fcntl(kChannelDescriptor, F_SETFD, FD_CLOEXEC) != 0) fail(ErrorKind::invalid_input, "--serve is for workers");
  Worker worker(implementation, device);
  for (std::string line = read_request(); !line.empty(); line = read_request()) {
    const std::string reply =
        worker.answer(Json::parse(line)).dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
    if (write(kChannelDescriptor, reply.data(), reply.size()) != std::ssize(reply)) return 1;
  }
  return 0;
}

}  // namespace tilewright::peers
