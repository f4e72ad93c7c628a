#include "runtime/drain/process_reader.hpp"

#include <algorithm>
#include <limits>

#include "runtime/wire/mpi_records.hpp"

namespace rankscope::drain {

ProcessReader::ProcessReader(Process& process, std::function<std::uint64_t()> read_ticks)
    : process_(process), read_ticks_(std::move(read_ticks)) {
  process.set_call_finder([this](int thread_id) { return open_call(thread_id); });
}

std::optional<OpenCall> ProcessReader::open_call(int thread_id) const {
  for (const Ring& ring : rings_) {
    if (ring.header == nullptr || ring.header->thread_id != thread_id) continue;
    wire::mpi::ThreadState state;
    std::memcpy(&state, ring.header->unfinished_calls, sizeof state);
    if (state.mode > wire::mpi::ThreadState::kPolling)
      return OpenCall{state.mode, state.return_address, state.start_ticks};
  }
  return files_ ? files_->open_call(thread_id) : std::nullopt;
}

void ProcessReader::add_files(wire::io::Page& page, std::function<void()> on_drained) {
  process_.keep_phase_history(2 * kSecondNs);
  files_.emplace(process_, page);
  on_files_drained_ = std::move(on_drained);
}

void ProcessReader::add_ring(wire::RingHeader* ring, std::function<void()> on_drained) {
  const std::int64_t thread_id = ring->thread_id;
  rings_.push_back({ring, RingReader(ring), &process_.start_thread(thread_id),
                    [this, thread_id, on_drained = std::move(on_drained)] {
                      process_.end_thread(thread_id);
                      on_drained();
                    }});
}

void ProcessReader::end_pass(std::uint64_t until_ticks) {
  release_rings();
  for (Ring& ring : rings_) {
    if (ring.end_ticks == 0 || ring.end_ticks > until_ticks || !ring.reader.is_drained()) continue;
    end_thread(ring, process_.to_ns(ring.end_ticks));
  }
  std::erase_if(rings_, [](const Ring& ring) { return ring.header == nullptr; });
  const std::int64_t now_ns = process_.to_ns(until_ticks);
  if (files_) files_->pass(now_ns);
  for (const auto& decoder : decoders_) {
    if (decoder) decoder->pass_ended(now_ns);
  }
}

std::int64_t ProcessReader::finish(std::int64_t end_ns) {
  look(true);
  decode(std::numeric_limits<std::uint64_t>::max());
  release_rings();
  end_ns = std::max(end_ns, latest_ns_);
  if (files_) {
    files_->finish(end_ns);
    files_.reset();
    std::exchange(on_files_drained_, {})();
  }
  for (Ring& ring : rings_) {
    end_thread(ring,
               ring.end_ticks == 0 ? end_ns : std::min(end_ns, process_.to_ns(ring.end_ticks)));
  }
  end_decoders(end_ns);
  return end_ns;
}

void ProcessReader::pretend_end(std::uint64_t passed_ticks, std::int64_t end_ns) {
  if (files_) {
    files_->read_from_a_copy();
    files_->finish(end_ns);
  }
  for (Ring& ring : rings_) {
    // What it holds is kept, since that is what keeps the ring mapped.
    ring.on_drained = [kept = std::move(ring.on_drained)] {};
    end_thread(ring, end_ns, passed_ticks);
  }
  end_decoders(end_ns);
}

void ProcessReader::end_decoders(std::int64_t end_ns) {
  rings_.clear();
  for (auto& decoder : decoders_) {
    if (decoder) decoder->process_ended(end_ns);
    decoder.reset();
  }
}

std::uint64_t ProcessReader::look(bool is_last) {
  std::uint64_t bytes = 0;
  for (Ring& ring : rings_) {
    ring.end_ticks = ring.header->end_ticks.load(std::memory_order_acquire);
    ring.reader.refresh(is_last);
    bytes += ring.reader.waiting_bytes();
  }
  return bytes;
}

void ProcessReader::decode(std::uint64_t until_ticks) {
  constexpr std::uint64_t kSkewTicks = 100'000'000;  // allows for counters that differ among CPUs
  const std::uint64_t newest_ticks = read_ticks_() + kSkewTicks;
  const auto has_next = [&](Ring& ring) {
    return ring.reader.peek(ring.next, newest_ticks) && ring.next.header.ticks <= until_ticks;
  };
  const auto is_later = [](const Ring* one, const Ring* other) {
    return one->next.header.ticks > other->next.header.ticks;
  };

  std::vector<Ring*> waiting;
  for (Ring& ring : rings_) {
    if (has_next(ring)) waiting.push_back(&ring);
  }
  std::ranges::make_heap(waiting, is_later);
  while (!waiting.empty()) {
    std::ranges::pop_heap(waiting, is_later);
    Ring& ring = *waiting.back();
    waiting.pop_back();
    const std::uint64_t turn_ends = waiting.empty() ? until_ticks : waiting[0]->next.header.ticks;
    decode_turn(ring, std::min(turn_ends, newest_ticks));
    if (!has_next(ring)) continue;
    waiting.push_back(&ring);
    std::ranges::push_heap(waiting, is_later);
  }
}

void ProcessReader::release_rings() {
  for (Ring& ring : rings_) {
    ring.reader.release();
    damaged_records_ += ring.reader.take_damage();
  }
  process_.lose(std::exchange(damaged_records_, 0), "chunk-damaged",
                "the application overwrote the recorder's memory, so the count is an estimate");
}

void ProcessReader::decode_turn(Ring& ring, std::uint64_t until_ticks) {
  constexpr std::size_t kTurnBytes = 8 << 10;
  const std::span<const std::byte> first = ring.next.bytes;
  RecordRun run{process_, first.data(),
                first.data() + std::min(ring.reader.room(), std::max(kTurnBytes, first.size())),
                until_ticks, latest_ns_};
  for (const std::byte* before = nullptr; run.place != run.end && run.place != before;) {
    before = run.place;
    const int source = static_cast<int>(*run.place) / wire::kKindsPerSource;
    const auto first_kind = static_cast<std::uint8_t>(source * wire::kKindsPerSource);
    std::unique_ptr<Decoder>& decoder = decoders_[source];
    // Only a record that peek() has found sound may bring a new decoder.
    if (!decoder && run.place == first.data()) decoder = make_decoder(first_kind, process_);
    if (decoder) {
      decoder->decode_run(*ring.track, run, first_kind);
    } else if (run.place == first.data()) {
      for (RingRecord record{}; run.take(record, first_kind);)
        run.refused += decode_core(*ring.track, record) ? 0 : 1;
    }
  }
  // The application may have changed the first record since it was found.
  const bool is_stuck = run.place == first.data();
  ring.reader.take(is_stuck ? first.size() : run.place - first.data());
  damaged_records_ += run.refused + (is_stuck ? 1 : 0);
  latest_ns_ = run.latest_ns;
  process_.let_others_in();
}

bool ProcessReader::decode_core(Track& track, const RingRecord& record) {
  if (record.header.kind == wire::kNote) {
    const auto code = NoteCode::at(record.header.value);
    if (code) process_.note(*code, record.text<wire::RecordHeader>());
    return code.has_value();
  }
  if (record.header.kind == wire::kGap) {
    process_.mark_gap();
    return true;
  }
  wire::StallRecord stall{};
  if (record.header.kind != wire::kStall || !record.read(stall)) return false;
  const std::int64_t start_ns = std::min(process_.to_ns(stall.start_ticks), record.time_ns);
  process_.emit({.start_ns = start_ns,
                 .duration_ns = record.time_ns - start_ns,
                 .track = track.index(),
                 .name = process_.recording().name(
                     spool::make_name("overhead", "rankscope: waiting for the agent")),
                 .phase = track.phase()});
  return true;
}

void ProcessReader::end_thread(Ring& ring, std::int64_t end_ns, std::uint64_t until_ticks) {
  alignas(8) std::array<std::byte, sizeof(ring.header->unfinished_calls)> unfinished;
  std::memcpy(unfinished.data(), ring.header->unfinished_calls, unfinished.size());
  auto& state = *reinterpret_cast<wire::mpi::ThreadState*>(unfinished.data());
  // A call writes its start first, so a copy that it has torn shows here.
  std::atomic_thread_fence(std::memory_order_acquire);
  const auto* latest =
      reinterpret_cast<volatile wire::mpi::ThreadState*>(ring.header->unfinished_calls);
  if (latest->start_ticks > until_ticks)
    state.mode = std::min<std::uint64_t>(state.mode, wire::mpi::ThreadState::kPolling);
  if (state.polls_start_ticks > until_ticks) state.polls_position = 0;
  // A thread can die inside its very first MPI call.
  auto& mpi = decoders_[wire::kFirstMpiKind / wire::kKindsPerSource];
  if (!mpi && unfinished != decltype(unfinished){})
    mpi = make_decoder(wire::kFirstMpiKind, process_);
  for (const auto& decoder : decoders_) {
    if (decoder) decoder->thread_ended(*ring.track, unfinished, end_ns);
  }
  ring.header = nullptr;
  ring.on_drained();
}

}  // namespace rankscope::drain
