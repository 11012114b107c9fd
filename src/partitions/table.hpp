#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/log.hpp"
#include "partitions/committed.hpp"
#include "partitions/directory.hpp"
#include "partitions/staging.hpp"
#include "partitions/turns.hpp"

namespace shardkeep {

/// What the tables of one store have in common.
struct StoreContext {
  Share share;  ///< This rank, and how many there are.
  std::optional<Directory> directory{};
  std::unique_ptr<PartitionStaging> staging{};
  Log log;
};

/// One entity type: its committed rows, and over them what has been written since.
class Table final : public LazyComponent {
 public:
  Table(Schema schema, int first_part_id, std::shared_ptr<StoreContext> store);

  [[nodiscard]] const Schema& schema() const { return schema_; }
  /// The calls below need their turn. A partition that does not exist is `misuse`.
  [[nodiscard]] std::unique_ptr<Turns::Ticket> get_in_line(int part, Access access);

  /// Returns false for a seed that was not needed.
  bool write(int part, const Partition& contents, Entry::Status status);
  [[nodiscard]] bool read(int part, Partition& out);
  /// Makes the next save fail, unless the partition is written before.
  void note_lost_write(int part, const Error& error);

  /// The walk of a save.
  void declare(Entries& entries) const;

  [[nodiscard]] bool is_optimizer_state(const std::string& name) const override {
    return name.starts_with("state") || name.starts_with(dataset::opaque);
  }
  [[nodiscard]] std::unique_ptr<Hold> hold() override;
  [[nodiscard]] bool begin_save(const std::string& component, const std::string& parent_id,
                                std::int64_t block_bytes) override;
  [[nodiscard]] std::function<void()> prepare(std::shared_ptr<BlockSource> source,
                                              const std::string& component,
                                              Adoption adoption) override;
  void refuse(const Error& why) override { refusal_ = why; }

 private:
  [[nodiscard]] Directory& directory() const;
  void require_usable() const;
  void fill(int part, const Entry& entry, std::size_t field, LocalTensor& tensor) const;
  void forget_changes(bool just_saved);
  void log_transfer(std::string_view verb, int part, std::int64_t bytes,
                    const Stopwatch& took) const;

  Schema schema_;
  int first_part_id_;
  std::shared_ptr<StoreContext> store_;
  CommittedPartitions committed_{schema_};
  std::optional<Error> refusal_;
  Turns turns_;

  std::mutex lost_writes_mutex_;
  std::map<int, Error> lost_writes_;
  std::vector<Entry> to_save_;  // Empty if the parent's file serves.
};

}  // namespace shardkeep
