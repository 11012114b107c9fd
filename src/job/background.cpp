#include "job/background.hpp"

namespace shardkeep {

BackgroundSaves::BackgroundSaves(Saver& saver, Background options, int rank,
                                 std::function<void(const Error&)> on_failure)
    : saver_(saver),
      options_(options),
      rank_(rank),
      on_failure_(std::move(on_failure)),
      before_finalize_([this] {
        miss_fence();
        worker_.wait_until_idle();
      }) {}

BackgroundSaves::~BackgroundSaves() {
  const bool unwinding_before_fence = awaits_fence_ && std::uncaught_exceptions() > 0;
  miss_fence();
  // The other ranks reach their fences only if this one goes on training, which it never will.
  if (unwinding_before_fence && !worker_.wait_until_idle(std::chrono::seconds(20))) {
    abort_job(fmt::format(
        "rank {} left by an exception while a save awaited the other ranks' fences", rank_));
  }
  worker_.wait_until_idle();
}

void BackgroundSaves::start(SaveOrder order) {
  order_ = std::move(order);
  handover_.emplace();
  capture_errors_ = {};
  capture_errors_.attempt([&] {
    if (captured_plan_ != order_->plan) {
      captured_plan_.reset();
      capture_.emplace(*order_->plan, rank_, options_.staging_cap_bytes);
      captured_plan_ = order_->plan;
    }
    const auto memory = staging_.get(capture_->bytes());
    capture_->redirect(order_->tiles, memory);
    capture_->copy(*order_->plan, order_->tiles, memory, Capture::Which::buffers);
    if (!options_.overlap)
      capture_->copy(*order_->plan, order_->tiles, memory, Capture::Which::others);
  });
  const bool needs_tensors =
      options_.overlap || capture_errors_.get() || capture_->live_rounds() > 0;
  if (!needs_tensors) handover_->release_tensors();
  awaits_fence_ = true;
  saving_ = true;
  worker_.give([this] { run(); });
  if (!options_.overlap) fence();
}

void BackgroundSaves::run() noexcept {
  Handover& handover = *handover_;
  const auto rounds_done = [&](int rounds) {
    if (rounds >= capture_->live_rounds()) handover.release_tensors();
  };
  const auto finish_capture = [&] {
    if (const auto& error = capture_errors_.get()) throw Error(*error);
    if (options_.overlap) {
      capture_->copy(*order_->plan, order_->tiles, staging_.get(capture_->bytes()),
                     Capture::Which::others);
    }
    rounds_done(0);
  };
  try {
    saver_.run(*order_, {finish_capture, rounds_done, [&] { handover.require_vouched(); }});
  } catch (...) {
    error_ = current_error();
    on_failure_(*error_);
    failed_ = true;
  }
  saving_ = false;
  handover.release_tensors();
}

void BackgroundSaves::fence() {
  if (order_) handover_->wait_for_release();
  if (!std::exchange(awaits_fence_, false)) return;
  FirstError objection;
  objection.attempt([&] {
    for (const Revision& revision : order_->revisions) {
      if (revision.current() == revision.captured) continue;
      throw Error(ErrorKind::misuse, "it changed between the save and its fence",
                  {.tensor = revision.key.text()});
    }
  });
  handover_->vouch(objection.get());
}

void BackgroundSaves::miss_fence() {
  if (!std::exchange(awaits_fence_, false)) return;
  handover_->vouch(Error(
      ErrorKind::misuse,
      "fence() was not called; with overlapped capture it must come before each optimizer step"));
}

std::optional<Error> BackgroundSaves::settle() {
  fence();
  worker_.wait_until_idle();
  order_.reset();
  failed_ = false;
  return std::exchange(error_, {});
}

}  // namespace shardkeep
