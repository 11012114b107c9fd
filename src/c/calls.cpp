// The calls of shardkeep.h. No exception leaves them.
#include <shardkeep/checkpointer.hpp>

#include "base/error.hpp"
#include "c/arrays.hpp"
#include "comm/mpi_runtime.hpp"

namespace sk = shardkeep;

// NOLINTNEXTLINE(readability-identifier-naming)
struct shardkeep_checkpointer {
  sk::DeclaredArrays arrays{};  // It outlives the save in flight.
  std::optional<sk::Checkpointer> ckpt{};
  sk::Resume resume{};
  std::optional<sk::Error> refusal{};  // Of the last step, which `finish` so does not know of.
};

namespace {

thread_local std::string last_message;
thread_local bool has_open_failed = false;

static_assert(1 + static_cast<int>(sk::ErrorKind::unreachable) == SHARDKEEP_UNREACHABLE);

template <class Work>
int code_of(Work work) noexcept {
  try {
    work();
    return SHARDKEEP_OK;
  } catch (...) {
    const sk::Error error = sk::current_error();
    last_message = error.what();
    return 1 + static_cast<int>(error.kind());
  }
}

/// A null checkpointer is what a failed `shardkeep_open` leaves, so that message is kept.
template <class Work>
int code_of(shardkeep_checkpointer* checkpointer, Work work) noexcept {
  if (checkpointer == nullptr) {
    if (!has_open_failed) last_message = "the checkpointer is null";
    return SHARDKEEP_MISUSE;
  }
  return code_of([&] {
    if (!sk::mpi_is_running()) sk::fail(sk::ErrorKind::misuse, "MPI has been finalised");
    work(checkpointer->ckpt.value(), checkpointer->arrays);
  });
}

template <class T>
T& pointee(T* pointer, const char* name) {
  if (pointer == nullptr) sk::fail(sk::ErrorKind::misuse, "{} is null", name);
  return *pointer;
}

std::unique_ptr<shardkeep_checkpointer> taken(shardkeep_checkpointer** checkpointer) {
  return std::unique_ptr<shardkeep_checkpointer>(
      checkpointer == nullptr ? nullptr : std::exchange(*checkpointer, nullptr));
}

sk::Options options_of(const shardkeep_options& given) {
  sk::Options options{.every = {.steps = given.every_steps, .seconds = given.every_seconds},
                      .stop = {.on_signal = given.stop_on_signal != 0}};
  if (given.keep_last != 0) options.keep.last = given.keep_last;
  options.local.every_steps = given.local_every_steps;
  if (given.local_dir != nullptr) options.local.dir = given.local_dir;
  if (given.save_to != nullptr) options.save_to.address = given.save_to;
  return options;
}

}  // namespace

int shardkeep_open(shardkeep_checkpointer** checkpointer, MPI_Comm comm, const char* run,
                   const shardkeep_options* options) {
  const int code = code_of([&] {
    pointee(checkpointer, "checkpointer") = nullptr;
    auto opened = std::make_unique<shardkeep_checkpointer>();
    opened->ckpt.emplace(comm, &pointee(run, "run"),
                         options_of(options == nullptr ? shardkeep_options{} : *options));
    opened->resume.load.lowest_rank = options != nullptr && options->lowest_rank != 0;
    *checkpointer = opened.release();
  });
  has_open_failed = code != SHARDKEEP_OK;
  return code;
}

int shardkeep_open_fortran(shardkeep_checkpointer** checkpointer, MPI_Fint comm, const char* run,
                           const shardkeep_options* options) {
  int is_running = 0;
  MPI_Initialized(&is_running);
  return shardkeep_open(checkpointer, is_running != 0 ? MPI_Comm_f2c(comm) : MPI_COMM_NULL, run,
                        options);
}

int shardkeep_declare(shardkeep_checkpointer* checkpointer, const char* name,
                      const shardkeep_array* array) {
  return code_of(checkpointer, [&](auto&, auto& arrays) { arrays.declare(name, array); });
}

int shardkeep_describe(shardkeep_checkpointer* checkpointer, const char* name,
                       const char* attribute, const char* text) {
  return code_of(checkpointer,
                 [&](auto&, auto& arrays) { arrays.describe(name, attribute, text); });
}

int shardkeep_restore(shardkeep_checkpointer* checkpointer, int64_t* step) {
  return code_of(checkpointer, [&](auto& ckpt, auto& arrays) {
    const auto restored = ckpt.restore(arrays.state(), checkpointer->resume);
    if (restored && step != nullptr) *step = restored->step;
  });
}

int shardkeep_step(shardkeep_checkpointer* checkpointer, int64_t step, int* stop) {
  sk::Stepped stepped;
  const int code = code_of(checkpointer, [&](auto& ckpt, auto& arrays) {
    try {
      stepped = ckpt.step(arrays.state(), step);
      checkpointer->refusal.reset();
    } catch (const sk::Error& error) {
      if (error.kind() == sk::ErrorKind::misuse) checkpointer->refusal = error;
      throw;
    }
  });
  if (stop != nullptr)
    *stop = stepped.stop && stepped.exit_code == 0 ? sk::exit_stopped : stepped.exit_code;
  return code;
}

int shardkeep_save(shardkeep_checkpointer* checkpointer, int64_t step) {
  return code_of(checkpointer, [&](auto& ckpt, auto& arrays) {
    ckpt.save(arrays.state(), step);
    checkpointer->refusal.reset();
  });
}

int shardkeep_finish(shardkeep_checkpointer** checkpointer) {
  const auto owned = taken(checkpointer);
  return code_of(owned.get(), [&](auto& ckpt, auto& arrays) {
    ckpt.finish(arrays.state());
    ckpt.close();
    if (owned->refusal) throw sk::Error(*owned->refusal);
  });
}

int shardkeep_close(shardkeep_checkpointer** checkpointer) {
  const auto owned = taken(checkpointer);
  return owned ? code_of(owned.get(), [](auto& ckpt, auto&) { ckpt.close(); }) : SHARDKEEP_OK;
}

const char* shardkeep_message() { return last_message.c_str(); }
