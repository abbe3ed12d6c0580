#include "engine/collectives/host_communicator.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "backends/emu/graph.h"
#include "engine/collectives/host_sum.h"
#include "engine/config/parallelism.h"

namespace tilewright {
namespace {

using Tensors = std::vector<Tensor>;

std::span<std::byte> bytes_of(const Tensor& tensor) {
  return {tensor.as<std::byte>(), static_cast<size_t>(tensor.elements() * size_of(tensor.dtype))};
}

// For tensors in the host's memory.
class Collectives {
 public:
  Collectives(int ranks, int rank, HostExchange exchange)
      : ranks_(ranks), rank_(rank), exchange_(std::move(exchange)) {}

  int rank() const { return rank_; }

  void all_reduce(const Tensor& values) {
    const Tensor flat = Tensor::dense(values.data, values.dtype, {values.elements()});
    Tensors parts;
    for (int rank = 0; rank < ranks_; ++rank) {
      const Range part = even_part(flat.shape[0], ranks_, rank);
      parts.push_back(flat.slice(0, part.first, part.count));
    }
    reduce_scatter(parts);
    all_gather(parts);
  }

  void reduce_scatter(const Tensors& parts) {
    const Tensor& own = parts[rank_];
    terms_.resize(std::max<size_t>(terms_.size(), own.elements() * ranks_));
    Tensors received;
    std::vector<const uint16_t*> terms;
    for (int rank = 0; rank < ranks_; ++rank) {
      received.push_back(Tensor::dense(terms_.data() + rank * own.elements(), own.dtype, {own.elements()}));
      terms.push_back((rank == rank_ ? own : received.back()).as<uint16_t>());
    }
    swap_with_others(parts, received);
    cpu::sum_terms(terms, own.dtype, own.elements(), own.as<uint16_t>());
  }

  void all_gather(const Tensors& parts) { swap_with_others(Tensors(ranks_, parts[rank_]), parts); }

  void all_to_all(const Tensors& sent, const Tensors& received) {
    std::ranges::copy(bytes_of(sent[rank_]), received[rank_].as<std::byte>());
    swap_with_others(sent, received);
  }

 private:
  void swap_with_others(const Tensors& sent, const Tensors& received) {
    std::vector<Transfer> outgoing, incoming;
    // Each begins with its neighbour, so that all don't send to one at once.
    for (int distance = 1; distance < ranks_; ++distance) {
      const int peer = (rank_ + distance) % ranks_;
      outgoing.push_back({peer, bytes_of(sent[peer])});
      incoming.push_back({peer, bytes_of(received[peer])});
    }
    exchange_(outgoing, incoming);
  }

  int ranks_, rank_;
  HostExchange exchange_;
  std::vector<uint16_t> terms_;
};

Tensors copy_of(std::span<const Tensor> tensors) { return {tensors.begin(), tensors.end()}; }

// For `cpu` and `emu`. An emulated graph holds these calls, as a real one would hold NCCL's.
class InPlace final : public Communicator {
 public:
  explicit InPlace(Collectives collectives) : host_(std::move(collectives)) {}

  void all_reduce(const Tensor& values, Stream) override {
    emu::run_or_capture([this, values] { host_.all_reduce(values); });
  }

  void reduce_scatter(std::span<const Tensor> parts, Stream) override {
    emu::run_or_capture([this, parts = copy_of(parts)] { host_.reduce_scatter(parts); });
  }

  void all_gather(std::span<const Tensor> parts, Stream) override {
    emu::run_or_capture([this, parts = copy_of(parts)] { host_.all_gather(parts); });
  }

  void all_to_all(std::span<const Tensor> sent, std::span<const Tensor> received, Stream) override {
    emu::run_or_capture([this, from = copy_of(sent), to = copy_of(received)] { host_.all_to_all(from, to); });
  }

  bool can_be_captured() const override { return true; }

 private:
  Collectives host_;
};

// Twins on the host of tensors on a GPU.
class Twins {
 public:
  Twins(Device& device, std::span<const Tensor> tensors, Stream stream)
      : device_(device), stream_(stream), originals_(tensors), twins_(copy_of(tensors)) {
    for (Tensor& twin : twins_) twin.data = memory_.emplace_back(bytes_of(twin).size()).data();
  }

  const Tensors& on_host() const { return twins_; }

  void fetch(size_t index) {
    const auto bytes = bytes_of(twins_[index]);
    if (!bytes.empty()) device_.copy_to_host(bytes.data(), originals_[index].data, bytes.size(), stream_);
  }

  void put_back(size_t index) {
    const auto bytes = bytes_of(twins_[index]);
    if (!bytes.empty()) device_.copy_to_device(originals_[index].data, bytes.data(), bytes.size(), stream_);
  }

  void fetch_all() {
    for (size_t index = 0; index < twins_.size(); ++index) fetch(index);
  }

  void put_all_back() {
    for (size_t index = 0; index < twins_.size(); ++index) put_back(index);
  }

 private:
  Device& device_;
  Stream stream_;
  std::span<const Tensor> originals_;
  Tensors twins_;
  std::vector<std::vector<std::byte>> memory_;
};

class ThroughHost final : public Communicator {
 public:
  ThroughHost(Device& device, Collectives collectives) : device_(device), host_(std::move(collectives)) {}

  void all_reduce(const Tensor& values, Stream stream) override {
    Twins twins(device_, {&values, 1}, stream);
    twins.fetch_all();
    host_.all_reduce(twins.on_host().front());
    twins.put_all_back();
  }

  void reduce_scatter(std::span<const Tensor> parts, Stream stream) override {
    Twins twins(device_, parts, stream);
    twins.fetch_all();
    host_.reduce_scatter(twins.on_host());
    twins.put_back(host_.rank());
  }

  void all_gather(std::span<const Tensor> parts, Stream stream) override {
    Twins twins(device_, parts, stream);
    twins.fetch(host_.rank());
    host_.all_gather(twins.on_host());
    twins.put_all_back();
  }

  void all_to_all(std::span<const Tensor> sent, std::span<const Tensor> received, Stream stream) override {
    Twins from(device_, sent, stream), to(device_, received, stream);
    from.fetch_all();
    host_.all_to_all(from.on_host(), to.on_host());
    to.put_all_back();
  }

  bool can_be_captured() const override { return false; }

 private:
  Device& device_;
  Collectives host_;
};

}  // namespace

std::unique_ptr<Communicator> host_communicator(Device& device, int ranks, int rank, HostExchange exchange) {
  Collectives collectives(ranks, rank, std::move(exchange));
  if (device.shares_host_memory()) return std::make_unique<InPlace>(std::move(collectives));
  return std::make_unique<ThroughHost>(device, std::move(collectives));
}

}  // namespace tilewright
