#include <fmt/ranges.h>

#include <shardkeep/partitions.hpp>

#include "partitions/table.hpp"
#include "state/walker.hpp"

namespace shardkeep {
namespace {

ErrorSite partition_site(const std::string& entity, int part) {
  return {.tensor = fmt::format("partition {} of {}", part, entity)};
}

}  // namespace

class PartitionStore::Impl {
 public:
  Impl(MPI_Comm comm, std::vector<EntityType> types, const StoreOptions& options)
      : comm_(comm, options.timeout_seconds), parts_(std::make_shared<StoreContext>()) {
    parts_->share = {comm_.rank(), comm_.size()};
    parts_->log =
        Log({options.log_transfers ? LogLevel::info : LogLevel::warning, true}, comm_.rank());
    std::vector<std::vector<std::int64_t>> sizes;
    std::string fingerprint =
        fmt::format("place {}, servers {}, shards of {}; ", static_cast<int>(options.place),
                    options.servers, options.shard_bytes);
    int all_parts = 0;
    FirstError problem;
    problem.attempt([&] {
      if (!(options.timeout_seconds > 0))
        fail(ErrorKind::misuse, "timeout_seconds must be positive");
      for (EntityType& type : types) {
        const auto table = std::make_shared<Table>(Schema(std::move(type)), all_parts, parts_);
        const Schema& schema = table->schema();
        if (!tables.emplace(schema.type.name, table).second) {
          fail(ErrorKind::misuse, "two entity types have the name {:?}", schema.type.name);
        }
        all_parts += schema.parts();
        fingerprint += schema.fingerprint();
        auto& bytes = sizes.emplace_back();
        for (int part = 0; part < schema.parts(); ++part)
          bytes.push_back(schema.staged_bytes(part));
      }
    });
    comm_.agree("open a partition store", problem.get(), fingerprint);
    parts_->staging = options.place == Place::memory ? memory_staging(comm_, sizes, options)
                                                     : disk_staging(comm_, options.folder);
    parts_->directory.emplace(comm_, all_parts, options.timeout_seconds);
    server_ = keep_windows_served(comm_);
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    // After an exception the other ranks may never come.
    if (std::uncaught_exceptions() > exceptions_) {
      abandon();
    } else {
      close_or_log();
    }
  }

  HomeProcess home;

  void close() {
    if (!parts_->staging) return;
    wait_for_transfers();
    comm_.agree("close a partition store");
    server_ = {};
    const auto staging = std::move(parts_->staging);
    comm_.run_phase("close a partition store: free", [&] {
      parts_->directory->close();
      staging->close();
    });
  }

  [[nodiscard]] Table& table(const std::string& entity) const {
    const auto found = tables.find(entity);
    if (found == tables.end())
      fail(ErrorKind::misuse, "there is no entity type named {:?}", entity);
    return *found->second;
  }

  /// Takes a place in the line now, and returns what runs `work(table)` in its turn.
  template <class Work>
  [[nodiscard]] auto in_turn(const std::string& entity, int part, Access access, Work work) const {
    Table& mine = table(entity);
    return [keep = tables.at(entity), ticket = mine.get_in_line(part, access),
            site = partition_site(entity, part), work = std::move(work)]() mutable {
      const auto turn = std::move(ticket);
      turn->wait();
      return at_site(site, [&] { return work(*keep); });
    };
  }

  /// Runs a task on a thread, or at once if MPI allows none.
  template <class Task>
  [[nodiscard]] static auto start(Task task) {
    std::packaged_task packaged{std::move(task)};
    auto future = packaged.get_future();
    if (mpi_has_threads()) {
      std::thread(std::move(packaged)).detach();
    } else {
      packaged();
    }
    return future;
  }

  std::map<std::string, std::shared_ptr<Table>> tables;

 private:
  void wait_for_transfers() {
    for (const auto& [name, table] : tables) (void)table->hold();
  }

  void abandon() {
    wait_for_transfers();
    server_ = {};
    parts_->staging.reset();
  }

  void close_or_log() {
    try {
      close();
    } catch (const Error& error) {
      parts_->log.error("{}", error.what());
      abandon();
    }
  }

  Comm comm_;
  std::shared_ptr<StoreContext> parts_;
  std::jthread server_;
  int exceptions_ = std::uncaught_exceptions();
  BeforeFinalize before_finalize_{[this] { close_or_log(); }};
};

PartitionStore::PartitionStore(MPI_Comm comm, std::vector<EntityType> types,
                               const StoreOptions& options)
    : impl_(std::make_unique<Impl>(comm, std::move(types), options)) {}
PartitionStore::PartitionStore(PartitionStore&&) noexcept = default;
PartitionStore& PartitionStore::operator=(PartitionStore&&) noexcept = default;
PartitionStore::~PartitionStore() { forget_if_inherited(impl_); }

PartitionStore::Impl& PartitionStore::impl() const {
  if (!impl_) fail(ErrorKind::misuse, "the PartitionStore is closed");
  return *impl_;
}

void PartitionStore::write(const std::string& entity, int part, const Partition& contents) {
  impl().in_turn(entity, part, Access::write,
                 [&](Table& table) { table.write(part, contents, Entry::Status::written); })();
}

bool PartitionStore::seed(const std::string& entity, int part, const Partition& contents) {
  return impl().in_turn(entity, part, Access::write, [&](Table& table) {
    return table.write(part, contents, Entry::Status::seeded);
  })();
}

bool PartitionStore::maybe_read(const std::string& entity, int part, Partition& out) {
  return impl().in_turn(entity, part, Access::read,
                        [&](Table& table) { return table.read(part, out); })();
}

std::optional<Partition> PartitionStore::maybe_read(const std::string& entity, int part) {
  Partition out;
  return maybe_read(entity, part, out) ? std::optional(std::move(out)) : std::nullopt;
}

void PartitionStore::read(const std::string& entity, int part, Partition& out) {
  if (!maybe_read(entity, part, out)) {
    throw Error(ErrorKind::absent, "it has never been written", partition_site(entity, part));
  }
}

Partition PartitionStore::read(const std::string& entity, int part) {
  Partition out;
  read(entity, part, out);
  return out;
}

std::future<void> PartitionStore::write_async(const std::string& entity, int part,
                                              Partition contents) {
  return Impl::start(impl().in_turn(
      entity, part, Access::write, [entity, part, contents = std::move(contents)](Table& table) {
        try {
          table.write(part, contents, Entry::Status::written);
        } catch (...) {
          table.note_lost_write(part, current_error(partition_site(entity, part)));
          throw;
        }
      }));
}

std::future<std::optional<Partition>> PartitionStore::maybe_read_async(const std::string& entity,
                                                                       int part, Partition out) {
  return Impl::start(impl().in_turn(
      entity, part, Access::read, [part, out = std::move(out)](Table& table) mutable {
        return table.read(part, out) ? std::optional(std::move(out)) : std::nullopt;
      }));
}

Partition PartitionStore::allocate(const std::string& entity, int part) const {
  Table& table = impl().table(entity);
  (void)table.get_in_line(part, Access::read);
  const Schema& schema = table.schema();
  Partition zeros{schema.allocate(part, 0)};
  for (std::size_t field = 1; field < schema.fields.size(); ++field) {
    zeros.state[schema.fields[field].name] = schema.allocate(part, field);
  }
  return zeros;
}

void PartitionStore::close() {
  forget_if_inherited(impl_);
  if (const auto closing = std::move(impl_)) closing->close();
}

void Adapter<PartitionStore>::add_to(State& state, const std::string& name, PartitionStore& store) {
  for (const auto& [entity, table] : store.impl().tables) {
    if (std::ranges::count(state.members_, table, &State::Member::lazy) > 0) {
      fail(ErrorKind::misuse, "the state has this store already");
    }
    state.insert({.name = fmt::format("{}.{}", name, entity),
                  .walk = [table](Entries& entries) { table->declare(entries); },
                  .role = Role::model,
                  .lazy = table});
  }
}

}  // namespace shardkeep
