#include "engine/distributed/cluster.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "backends/cpu/machine.h"
#include "backends/open_device.h"
#include "engine/collectives/host_communicator.h"
#include "engine/collectives/nccl.h"
#include "engine/distributed/message.h"
#include "support/environment.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace {

// Machines may share a name, and copies of a virtual machine their boot id.
std::string machine_name() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return fmt::format("{} {}", host.data(), boot);
}

cpu_set_t allowed_cores() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  return cores;
}

bool overlap(cpu_set_t a, const cpu_set_t& b) {
  CPU_AND(&a, &a, &b);
  return CPU_COUNT(&a) != 0;
}

// Equal for ranks whose `part` of a GPU is the same. Each `emu` stands for a card of its own.
std::string identity_of(const DeviceInfo& device, const std::string& part, int rank) {
  const std::string name = part.empty() ? device.name : part;
  return fmt::format("{} {}", machine_name(), device.platform == Platform::emu ? std::to_string(rank) : name);
}

// Empty unless every rank can use it.
std::optional<Nccl> load_nccl(World& world, const DeviceInfo& device, bool any_card_is_shared) {
  std::optional<Nccl> nccl;
  std::string obstacle = any_card_is_shared ? "some ranks share a GPU" : "";
  try {
    if (obstacle.empty()) nccl.emplace(device);
  } catch (const Error& error) {
    obstacle = error.what();
  }
  for (const std::string& reason : world.all_gather(obstacle)) {
    if (reason.empty()) continue;
    if (world.rank() == 0) log_at(LogLevel::warning, "tensors pass between ranks through the host, slowly: {}", reason);
    return std::nullopt;
  }
  if (world.rank() == 0) log_at(LogLevel::info, "tensors pass between ranks through {}", nccl->describe());
  return nccl;
}

}  // namespace

Cluster::Cluster(const Parallelism& parallelism, const LauncherSocket* launcher_socket, double watchdog_seconds,
                 Watchdog::Reporter reporter)
    : parallelism_(parallelism),
      launcher_socket_(launcher_socket),
      watchdog_(world_, launcher_socket, watchdog_seconds, std::move(reporter)) {}

void Cluster::handshake() {
  if (world_.size() != parallelism_.processes()) {
    fail(ErrorKind::invalid_input,
         "{} needs {} processes, but MPI counts {}; its launcher must be that of the MPI that the program was built "
         "with, or srun with --mpi=pmix",
         parallelism_.flags(), parallelism_.processes(), world_.size());
  }
  const std::string program = fmt::format("tilewright {} with {}", version(), parallelism_.flags());
  const std::string machine = machine_name();
  const cpu_set_t cores = allowed_cores();
  std::vector<std::string> answers =
      world_.all_gather(MessageWriter().put_list(program).put_list(machine).put(cores).take());
  int sharers = 0;
  for (int rank = 0; rank < world_.size(); ++rank) {
    MessageReader answer(std::move(answers[rank]));
    if (const std::string theirs = answer.get_text(); theirs != program) {
      fail(ErrorKind::invalid_input, "rank {} is {}, but rank {} is {}", world_.rank(), program, rank,
           printable(theirs));
    }
    if (answer.get_text() != machine) continue;
    ++machine_ranks_;
    rank_on_machine_ += rank < world_.rank() ? 1 : 0;
    sharers += overlap(answer.get<cpu_set_t>(), cores) ? 1 : 0;
  }
  world_.set_crowded(sharers > CPU_COUNT(&cores));
  cpu::share_cores_among(std::max(sharers, 1));
}

std::string Cluster::device_name(std::string_view asked) const { return device_for_rank(asked, rank_on_machine_); }

std::unique_ptr<Communicator> Cluster::over_host(Device& device, Range ranks) {
  const auto first = static_cast<int>(ranks.first);
  const auto in_world = [first](std::span<const Transfer> transfers) {
    std::vector<Transfer> moved(transfers.begin(), transfers.end());
    for (Transfer& transfer : moved) transfer.peer += first;
    return moved;
  };
  return host_communicator(device, static_cast<int>(ranks.count), world_.rank() - first,
                           [this, in_world](std::span<const Transfer> sent, std::span<const Transfer> received) {
                             world_.exchange(in_world(sent), in_world(received));
                             watchdog_.note_progress();
                           });
}

std::unique_ptr<Communicators> Cluster::connect(Device& device) {
  const DeviceInfo& info = device.info();
  const std::string kind = info.name.substr(0, info.name.find(':'));
  if (const std::string first = world_.all_gather(kind).front(); first != kind) {
    fail(ErrorKind::unsupported, "its device is {}, but rank 0 has one of the kind {}", info.name, first);
  }
  const std::vector<std::string> devices = world_.all_gather(identity_of(info, info.identity(), world_.rank()));
  // A MIG slice has memory of its own, but NCCL refuses two ranks on one card.
  const std::vector<std::string> cards = world_.all_gather(identity_of(info, info.bus_id, world_.rank()));
  const bool is_any_shared = std::set(cards.begin(), cards.end()).size() < cards.size();
  const bool needs_nccl = !device.shares_host_memory() && parallelism_.tp_size > 1;
  const std::optional<Nccl> nccl = needs_nccl ? load_nccl(world_, info, is_any_shared) : std::nullopt;

  const auto join = [&](int64_t count) -> std::shared_ptr<Communicator> {
    const Range ranks{world_.rank() / count * count, count};
    if (count == 1) return nullptr;
    if (!nccl) return over_host(device, ranks);
    const std::string id = world_.all_gather(world_.rank() == ranks.first ? nccl->new_id() : "")[ranks.first];
    const Watchdog::Step step(watchdog_);
    return nccl->connect(device, id, static_cast<int>(count), static_cast<int>(world_.rank() - ranks.first));
  };
  const int64_t group_ranks = parallelism_.group_ranks();
  const std::shared_ptr<Communicator> all = join(parallelism_.tp_size);
  auto comms = std::make_unique<Communicators>(all, group_ranks == parallelism_.tp_size ? all : join(group_ranks));
  comms->device_sharers = std::ranges::count(devices, devices[world_.rank()]);
  comms->machine_ranks = machine_ranks_;
  comms->rank_on_machine = rank_on_machine_;
  comms->min_of_all_ranks = [this](int64_t value) { return min(value); };
  log_at(LogLevel::info, "process {} has {}, which {} use, with {} threads", getpid(), info.name,
         comms->device_sharers == 1 ? "no others" : fmt::format("{} ranks", comms->device_sharers),
         cpu::own_share_of(cpu::usable_threads()));
  return comms;
}

int64_t Cluster::min(int64_t value) {
  for (std::string& answer : world_.all_gather(MessageWriter().put(value).take())) {
    value = std::min(value, MessageReader(std::move(answer)).get<int64_t>());
  }
  return value;
}

void Cluster::finish(int status) {
  wait_for_all();
  watchdog_.stop();
  if (launcher_socket_ != nullptr && world_.rank() == 0)
    launcher_socket_->send({LauncherSocket::Note::Kind::status, status});
  world_.finish();
}

}  // namespace tilewright
