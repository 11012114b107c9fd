#pragma once

#include <algorithm>

#include "model.hpp"

namespace embed {

/// The table of entity embeddings, in partitions of nearly equal size.
class Entities {
 public:
  /// Collective.
  Entities(const Settings& settings, std::int64_t count)
      : settings_(settings),
        offsets_(cut(count, settings.partitions)),
        store_(MPI_COMM_WORLD, {type()}, settings.store) {}

  [[nodiscard]] sk::PartitionStore& store() { return store_; }
  [[nodiscard]] int part_of(std::int64_t row) const {
    return static_cast<int>(std::ranges::upper_bound(offsets_, row) - offsets_.begin() - 1);
  }

  /// Memory for any one partition, which is used again and again.
  class Holder {
   public:
    explicit Holder(Entities& table) : table_(&table), memory_(table.store_.allocate(name, 0)) {}

    /// Starts to read a partition in the background.
    void fetch(int part) {
      part_ = part;
      arrival_ = table_->store_.maybe_read_async(name, part, view());
    }
    /// Waits for it, and gives first values to what has never been written.
    [[nodiscard]] Rows rows() {
      const sk::Partition mine = view();
      const Rows rows{floats_of(mine.embeddings), floats_of(mine.state.at(squares)),
                      table_->settings_.dim, table_->offsets_[part_]};
      if (!arrival_.valid()) return rows;
      const auto found = arrival_.get();
      if (!found) table_->initialise(rows.first, rows.values);
      if (!found || found->state.empty()) std::ranges::fill(rows.squares, 0);
      return rows;
    }
    void write_back() { table_->store_.write(name, part_, view()); }

   private:
    [[nodiscard]] sk::Partition view() const {
      sk::Partition mine = memory_;
      mine.embeddings.shape[0] = mine.state.at(squares).shape[0] =
          table_->offsets_[part_ + 1] - table_->offsets_[part_];
      return mine;
    }

    Entities* table_;
    sk::Partition memory_;
    int part_ = 0;
    std::future<std::optional<sk::Partition>> arrival_;
  };

  /// Calls `visit(rows)` for the partitions `first`, `first + stride` and so on.
  template <class Visit>
  void for_each(int first, int stride, Visit visit) {
    Holder holder(*this);
    for (int part = first; part < settings_.partitions; part += stride) {
      holder.fetch(part);
      visit(holder.rows());
    }
  }

 private:
  static constexpr const char* name = "entity";
  static constexpr const char* squares = "adagrad";

  /// The first partition is never smaller than another.
  static std::vector<std::int64_t> cut(std::int64_t count, int parts) {
    std::vector<std::int64_t> offsets{0};
    for (int part = 0; part < parts; ++part)
      offsets.push_back(offsets.back() + (count + parts - 1 - part) / parts);
    return offsets;
  }

  [[nodiscard]] sk::EntityType type() const {
    sk::EntityType type{.name = name, .dim = settings_.dim, .state = {{squares}}};
    for (int part = 0; part < settings_.partitions; ++part)
      type.rows.push_back(offsets_[part + 1] - offsets_[part]);
    type.initialise = [this](std::int64_t first_row, std::span<std::byte> bytes) {
      initialise(first_row, {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)});
    };
    return type;
  }

  void initialise(std::int64_t first_row, Floats values) const {
    for (auto element = first_row * settings_.dim; float& value : values) {
      value = static_cast<float>(static_cast<std::int16_t>(mix(settings_.seed, element++))) * 3e-6F;
    }
  }

  const Settings& settings_;
  std::vector<std::int64_t> offsets_;
  sk::PartitionStore store_;
};

}  // namespace embed
