#include "backends/emu/hopper/ordered_memory.h"

#include <algorithm>
#include <array>

#include "support/arithmetic.h"

namespace tilewright::emu {
namespace {

// Calls `function` only when its argument differs from the last one.
template <class Value, class Function>
auto remembering(Function function) {
  return [function, known = false, argument = Value{}, result = Value{}](Value value) mutable {
    if (!known || value != argument) {
      result = function(value);
      argument = value;
      known = true;
    }
    return result;
  };
}

}  // namespace

void OrderedMemory::begin_block(const Clocks& clocks, int bytes, int first_fiber) {
  clocks_ = &clocks;
  first_fiber_ = first_fiber;
  bytes_ = bytes;
  events_.assign(1, {});
  chunks_.assign(ceil_div(bytes, kChunkBytes), {});
  if (split_bytes_.size() < chunks_.size() * kChunkBytes) split_bytes_.resize(chunks_.size() * kChunkBytes);
  fences_.resize(clocks.block_threads());
  for (std::vector<int32_t>& ticks : fences_) ticks.clear();
}

template <class Change>
void OrderedMemory::update(uint32_t offset, int bytes, Change& change) {
  Cell& chunk = chunks_[offset / kChunkBytes];
  if (chunk.write != kSplit) {
    if (bytes == kChunkBytes) {
      chunk = change(chunk);
      return;
    }
    std::fill_n(&split_bytes_[offset - offset % kChunkBytes], kChunkBytes, chunk);
    chunk.write = kSplit;
  }
  const std::span cells(&split_bytes_[offset], bytes);
  for (Cell& cell : cells) cell = change(cell);
  if (bytes == kChunkBytes && std::ranges::count(cells, cells[0]) == kChunkBytes) chunk = cells[0];
}

OrderedMemory::Id OrderedMemory::add(const Event& event) {
  events_.push_back(event);
  return static_cast<Id>(events_.size() - 1);
}

bool OrderedMemory::knows(int fiber, const Event& event) const {
  for (int i = 0; i < event.agents; ++i) {
    if (!clocks_->knows(fiber, {event.moment.agent + i, event.moment.tick})) return false;
  }
  return true;
}

void OrderedMemory::access(int fiber, uint32_t offset, int bytes, Access access, Site site) {
  const std::array offsets{offset};
  switch (access) {
    case Access::read: return read({fiber, offset, bytes, Kind::read}, site);
    case Access::atomic: return read({fiber, offset, bytes, Kind::atomic}, site);
    case Access::async_write:
      return write({fiber, offset, bytes, Kind::cp_async}, offsets,
                   {.kind = Kind::cp_async, .moment = {fiber, kNever}, .site = site});
    case Access::write: break;
  }
  const auto fences = static_cast<uint32_t>(fences_[fiber - first_fiber_].size());
  write({fiber, offset, bytes, Kind::write}, offsets,
        {.kind = Kind::write, .fences = fences, .moment = clocks_->now(fiber), .site = site});
}

// Nothing can have touched the bytes since the copy started, so its event is still theirs.
OrderedMemory::Event& OrderedMemory::copy_at(uint32_t offset) {
  const Id whole = chunks_[offset / kChunkBytes].write;
  return events_[whole == kSplit ? split_bytes_[offset].write : whole];
}

void OrderedMemory::report_copy(uint32_t offset, Moment done) {
  Event& copy = copy_at(offset);
  copy.kind = Kind::reported_copy;
  copy.moment = done;
}

void OrderedMemory::complete_copy(int fiber, uint32_t offset) {
  Event& copy = copy_at(offset);
  copy.kind = Kind::write;
  copy.fences = static_cast<uint32_t>(fences_[fiber - first_fiber_].size());
  copy.moment = clocks_->now(fiber);
}

void OrderedMemory::place_mbarrier(int fiber, uint32_t offset, Site site) {
  write({fiber, offset, sizeof(uint64_t), Kind::mbarrier}, std::array{offset},
        {.kind = Kind::mbarrier, .moment = {fiber, kNever}, .site = site});
}

void OrderedMemory::write_by_tma(int fiber, std::span<const uint32_t> chunks, Moment done, Site site) {
  write({fiber, 0, kChunkBytes, Kind::tma}, chunks, {.kind = Kind::tma, .moment = done, .site = site});
}

void OrderedMemory::write(const Actor& actor, std::span<const uint32_t> offsets, const Event& event) {
  const Id id = add(event);
  Actor here = actor;
  auto change = remembering<Cell>([&](Cell cell) {
    if (cell.write != 0 && !knows(here.fiber, events_[cell.write])) refuse(here, events_[cell.write]);
    for (Id read = cell.reads; read != 0 && events_[read].cleared_by != id; read = events_[read].earlier) {
      if (!knows(here.fiber, events_[read])) refuse(here, events_[read]);
      events_[read].cleared_by = id;
    }
    return Cell{.write = id};
  });
  for (const uint32_t offset : offsets) {
    here.offset = offset;
    update(offset, here.bytes, change);
  }
}

// Reads commute with reads, and atomics with atomics, so both go on the list.
void OrderedMemory::read(const Actor& actor, Site site) {
  const uint8_t conflicts = actor.kind == Kind::atomic
                                ? bit_of(Kind::read) | bit_of(Kind::wgmma) | bit_of(Kind::tma_store)
                                : bit_of(Kind::atomic);
  auto change = remembering<Cell>([&](Cell cell) {
    if (cell.write == 0) fault("{}, which is uninitialised", describe(actor));
    if (!knows(actor.fiber, events_[cell.write])) refuse(actor, events_[cell.write]);
    for (Id read = cell.reads; (events_[read].kinds_in_list & conflicts) != 0; read = events_[read].earlier) {
      const Event& other = events_[read];
      if ((bit_of(other.kind) & conflicts) != 0 && !knows(actor.fiber, other)) refuse(actor, other);
    }
    return Cell{cell.write,
                with_read(cell.reads, {.kind = actor.kind, .moment = clocks_->now(actor.fiber), .site = site})};
  });
  update(actor.offset, actor.bytes, change);
}

// An agent's read stands for its earlier ones, which keeps the lists of a loop short.
OrderedMemory::Id OrderedMemory::with_read(Id reads, Event event) {
  const Event& last = events_[reads];
  if (reads != 0 && last.kind == event.kind && last.moment.agent == event.moment.agent && last.agents == event.agents) {
    if (last.moment.tick == event.moment.tick) return reads;
    reads = last.earlier;
  }
  event.earlier = reads;
  event.kinds_in_list = bit_of(event.kind) | events_[reads].kinds_in_list;
  return add(event);
}

void OrderedMemory::read_by_wgmma(int first_fiber, int waves, std::span<const uint32_t> chunks, int32_t group,
                                  Site site) {
  lanes_.clear();
  for (int fiber = first_fiber; fiber < first_fiber + waves * kHopperWaveSize; ++fiber) {
    const Clock* heard = &clocks_->heard_by(fiber);
    if (lanes_.empty() || lanes_.back() != heard) lanes_.push_back(heard);
  }
  const Event event{.kind = Kind::wgmma,
                    .agents = static_cast<uint8_t>(waves),
                    .moment = {clocks_->wgmma_agent(first_fiber), group},
                    .site = site};
  read_asynchronously({first_fiber, 0, kChunkBytes, Kind::wgmma}, chunks, event);
}

void OrderedMemory::read_by_tma(int fiber, std::span<const uint32_t> chunks, Moment done, Site site) {
  lanes_.assign(1, &clocks_->heard_by(fiber));
  read_asynchronously({fiber, 0, kChunkBytes, Kind::tma_store}, chunks,
                      {.kind = Kind::tma_store, .moment = done, .site = site});
}

void OrderedMemory::read_asynchronously(Actor actor, std::span<const uint32_t> chunks, const Event& event) {
  auto extend = remembering<Id>([&](Id reads) {
    if ((events_[reads].kinds_in_list & bit_of(Kind::atomic)) != 0) {
      fault("{}, which an atomic has changed; the emulator can't follow that", describe(actor));
    }
    return with_read(reads, event);
  });
  auto change = remembering<Cell>([&](Cell cell) {
    if (cell.write == 0) fault("{}, which is uninitialised", describe(actor));
    check_visible(actor, events_[cell.write], lanes_);
    return Cell{cell.write, extend(cell.reads)};
  });
  for (const uint32_t offset : chunks) {
    actor.offset = offset;
    update(offset, kChunkBytes, change);
  }
}

// wgmma and TMA see a thread's write only through that thread's next fence.
void OrderedMemory::check_visible(const Actor& actor, const Event& write, std::span<const Clock* const> lanes) const {
  const auto all_have = [&](Moment moment) {
    return std::ranges::all_of(lanes, [&](const Clock* heard) { return heard->has(moment); });
  };
  if (write.kind == Kind::write) {
    const std::vector<int32_t>& fences = fences_[write.moment.agent - first_fiber_];
    if (write.fences < fences.size() && all_have({write.moment.agent, fences[write.fences]})) return;
  }
  if (!all_have(write.moment)) refuse(actor, write);
  if (write.kind == Kind::tma) return;
  if (write.kind == Kind::reported_copy) {
    throw Fault{describe(actor) + ", but no fence_proxy_async can have followed the cp_async to them", write.site};
  }
  throw Fault{fmt::format("{}, but {} made no fence_proxy_async between its write and the barrier", describe(actor),
                          name_of(write.moment.agent)),
              write.site};
}

std::string OrderedMemory::describe(const Actor& actor) {
  const std::string place = fmt::format("at offset {} of shared memory", actor.offset);
  switch (actor.kind) {
    case Kind::read: return fmt::format("{} {}", emu::describe(Access::read, actor.bytes), place);
    case Kind::atomic: return fmt::format("{} {}", emu::describe(Access::atomic, actor.bytes), place);
    case Kind::wgmma: return "starts a wgmma that reads " + place;
    case Kind::tma: return "starts a TMA copy that writes " + place;
    case Kind::tma_store: return "starts a TMA store that reads " + place;
    case Kind::mbarrier: return "initialises an mbarrier " + place;
    case Kind::write:
    case Kind::reported_copy:
    case Kind::cp_async: break;
  }
  return fmt::format("{} {}", emu::describe(Access::write, actor.bytes), place);
}

std::string OrderedMemory::name_of(int fiber) const { return fmt::format("thread {}", fiber - first_fiber_); }

void OrderedMemory::refuse(const Actor& actor, const Event& other) const {
  const bool is_remote = actor.fiber / clocks_->block_threads() != first_fiber_ / clocks_->block_threads();
  const std::string action = describe(actor) + (is_remote ? " in another block" : "");
  const auto race_with = [&](const char* what) {
    return fmt::format("{}: a race with {} by {}, with no barrier between", action, what, name_of(other.moment.agent));
  };
  const auto text = [&]() -> std::string {
    switch (other.kind) {
      case Kind::read: return race_with("a read");
      case Kind::atomic: return race_with("an atomic");
      case Kind::write: return race_with("a write");
      case Kind::cp_async:
        return fmt::format("{} before {} has waited for its cp_async to them", action, name_of(other.moment.agent));
      case Kind::tma: return action + " before it has seen the end of the phase of the TMA copy to them";
      case Kind::reported_copy: return action + " before it has seen the end of the phase of the cp_async to them";
      case Kind::tma_store: return action + ": a race with a TMA store that is not known to have read them";
      case Kind::mbarrier: return action + ", where an mbarrier lies";
      case Kind::wgmma: break;
    }
    int agent = other.moment.agent;
    while (clocks_->knows(actor.fiber, {agent, other.moment.tick})) ++agent;
    return fmt::format("{}: a race with a wgmma that wave {} is not known to have waited for", action,
                       agent - clocks_->wgmma_agent(first_fiber_));
  };
  throw Fault{text(), other.site};
}

}  // namespace tilewright::emu
