#include "tuner/workers/compile_pool.h"

#include <algorithm>
#include <chrono>

#include "plan/registry.h"
#include "support/error.h"
#include "support/log.h"
#include "tuner/workers/service.h"

namespace tilewright::tuner {
namespace {

std::exception_ptr compile(Worker& worker, const CompileJob& job, double seconds) {
  try {
    worker.ask(job.request, seconds);
    return nullptr;
  } catch (const Error& error) {
    if (worker.is_running()) return std::current_exception();
    return std::make_exception_ptr(Error(ErrorKind::compile, fmt::format("while compiling, {}", error.what())));
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

}  // namespace

std::vector<CompileJob> compile_jobs(const Problem& problem, const Config& config, const DeviceInfo& device,
                                     const std::filesystem::path& cache_folder) {
  const Kernel& kernel = **std::ranges::find(op_of(problem).kernels(), config.kernel, &Kernel::name);
  std::vector<CompileJob> jobs;
  for (const KernelSource& source : kernel.sources(problem, config.params, device)) {
    WorkerMessage request{request::kCompile, problem.line(), config.text(), std::to_string(jobs.size()), cache_folder};
    for (std::string& field : encode(device)) request.push_back(std::move(field));
    jobs.push_back({fmt::format("{} {} {} {} {} {}", static_cast<int>(device.platform), device.target.arch,
                                source.entry, source.class_name, source.threads, source.spec.members()),
                    std::move(request)});
  }
  return jobs;
}

CompilePool::CompilePool(WorkerOptions options, int workers) : options_(std::move(options)) {
  options_.should_stop = [this, stopped = options_.should_stop] { return closing_ || stopped(); };
  try {
    if (workers > 0) options_.scratch_folder = scratch_.emplace().path();
  } catch (const Error& error) {
    // Most compilers need no files.
    log_at(LogLevel::info, "{}", error.what());
  }
  for (int i = 0; i < workers; ++i) threads_.emplace_back([this] { work(); });
}

CompilePool::~CompilePool() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  changed_.notify_all();
}

void CompilePool::want(const void* client, std::vector<CompileJob> jobs) {
  const std::lock_guard lock(mutex_);
  wanted_[client] = std::move(jobs);
  if (next_job() != nullptr) changed_.notify_all();
}

bool CompilePool::is_done(const CompileJob& job) const {
  const std::lock_guard lock(mutex_);
  const auto found = started_.find(job.binary);
  return found != started_.end() && found->second.done;
}

void CompilePool::finish(const void* client, const std::vector<CompileJob>& jobs) {
  std::unique_lock lock(mutex_);
  std::vector<CompileJob>& list = wanted_[client];
  list.insert(list.begin(), jobs.begin(), jobs.end());
  if (next_job() != nullptr) changed_.notify_all();
  for (const CompileJob& job : jobs) {
    while (!started_.contains(job.binary) || !started_.at(job.binary).done) {
      if (options_.should_stop()) throw Stopped();
      changed_.wait_for(lock, std::chrono::duration<double>(kTickSeconds));
    }
    if (const std::exception_ptr& error = started_.at(job.binary).error) std::rethrow_exception(error);
  }
}

// The one that is nearest to the front of its list.
const CompileJob* CompilePool::next_job() const {
  const CompileJob* next = nullptr;
  std::ptrdiff_t next_place = 0;
  for (const auto& [client, jobs] : wanted_) {
    const auto job =
        std::ranges::find_if(jobs, [&](const CompileJob& each) { return !started_.contains(each.binary); });
    if (job == jobs.end() || (next != nullptr && job - jobs.begin() >= next_place)) continue;
    next = &*job;
    next_place = job - jobs.begin();
  }
  return next;
}

void CompilePool::work() {
  Worker worker(options_.process());
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closing_ || next_job() != nullptr; });
    if (options_.should_stop()) return;
    const CompileJob job = *next_job();
    State& state = started_[job.binary];
    lock.unlock();
    const std::exception_ptr error = compile(worker, job, options_.timeout_seconds);
    lock.lock();
    state = {true, error};
    changed_.notify_all();
  }
}

}  // namespace tilewright::tuner
