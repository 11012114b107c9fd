#include "partitions/datasets.hpp"

#include "partitions/joined.hpp"

namespace shardkeep {
namespace {

class DatasetDeclarer {
 public:
  DatasetDeclarer(Entries& entries, const TableView& table, Share share)
      : entries_(entries), table_(table), schema_(table.schema), share_(share) {}

  void run() {
    numbers(dataset::offsets, schema_.offsets);
    ranges(dataset::present, rows_with(0));
    field(0);
    if (const RowSet with_state = rows_with(1); !with_state.ranges().empty()) {
      ranges(dataset::state_present, with_state);
      for (std::size_t i = 1; i < schema_.fields.size(); ++i) field(i);
    }
    opaque();
    std::vector<std::int64_t> empty;
    for (int part = 0; part < schema_.parts(); ++part) {
      if (schema_.rows_of(part).empty() &&
          (is_saved_from_staging(table_, part) || table_.committed.has(part)))
        empty.push_back(part);
    }
    if (!empty.empty()) numbers(dataset::empty_present, empty);
  }

 private:
  [[nodiscard]] static bool is_saved_from_staging(const TableView& table, int part) {
    const auto status = table.entries[part].status;
    return status == Entry::Status::written || status == Entry::Status::saved;
  }

  [[nodiscard]] RowSet rows_with(std::size_t field) const {
    RowSet rows;
    for (int part = 0; part < schema_.parts(); ++part) {
      if (!is_saved_from_staging(table_, part)) {
        table_.committed.rows_with(field).divide(schema_.rows_of(part), 1,
                                                 [&](Range some, bool stored) {
                                                   if (stored) rows.append(some);
                                                 });
      } else if (field == 0 || table_.entries[part].has_state != 0) {
        rows.append(schema_.rows_of(part));
      }
    }
    return rows;
  }

  void numbers(const char* name, std::vector<std::int64_t> values, Shape shape = {}) {
    const auto owner = std::make_shared<std::vector<std::int64_t>>(std::move(values));
    if (shape.empty()) shape = {std::ssize(*owner)};
    entries_.tensor(Slot{name}, host_tensor(owner->data(), DType::int64, shape, {}, owner));
  }

  void ranges(const char* name, const RowSet& rows) {
    std::vector<std::int64_t> ends;
    for (const Range range : rows.ranges()) ends.insert(ends.end(), {range.begin, range.end});
    numbers(name, ends, {std::ssize(rows.ranges()), 2});
  }

  /// `offsets` counts rows of `row_bytes`.
  void slab(const Field& field, std::vector<std::int64_t> offsets, ReadPart read) {
    const auto total = offsets.back();
    const Range mine{even_start(total, share_.count, share_.index),
                     even_start(total, share_.count, share_.index + 1)};
    for (auto& offset : offsets) offset *= field.row_bytes;
    Shape corner(field.row_shape.size() + 1);
    corner[0] = mine.begin;
    entries_.tensor(
        Slot{field.dataset, boxes(field.shape(total), {{corner}})},
        streamed_tensor(field.dtype, field.shape(mine.size()),
                        joined(std::move(offsets), mine.begin * field.row_bytes, std::move(read))));
  }

  void field(std::size_t index) {
    slab(schema_.fields[index], schema_.offsets,
         [table = table_, index](int part, std::int64_t offset, auto out) {
           const Entry& entry = table.entries[part];
           if (!is_saved_from_staging(table, part)) {
             table.committed.read(
                 index, table.schema.offsets[part] * table.schema.fields[index].row_bytes + offset,
                 out);
           } else if (index == 0 || entry.has_state != 0) {
             table.staging.get({table.first_part_id + part, entry.generation},
                               table.schema.start_of(part, index) + offset, out);
           } else {
             std::ranges::fill(out, std::byte{});
           }
         });
  }

  void opaque() {
    std::vector<std::int64_t> offsets{0};
    for (int part = 0; part < schema_.parts(); ++part) {
      offsets.push_back(offsets.back() + (is_saved_from_staging(table_, part)
                                              ? table_.entries[part].opaque_bytes
                                              : table_.committed.opaque_bytes(part)));
    }
    if (offsets.back() == 0) return;
    numbers(dataset::opaque_offsets, offsets);
    slab({{}, dataset::opaque, DType::uint8, {}, 1}, offsets,
         [table = table_](int part, std::int64_t offset, auto out) {
           if (!is_saved_from_staging(table, part))
             return table.committed.read_opaque(part, offset, out);
           table.staging.get({table.first_part_id + part, table.entries[part].generation},
                             table.schema.start_of(part, table.schema.fields.size()) + offset, out);
         });
  }

  Entries& entries_;
  const TableView& table_;
  const Schema& schema_;
  Share share_;
};

}  // namespace

void declare_datasets(Entries& entries, const TableView& table, Share share) {
  DatasetDeclarer(entries, table, share).run();
}

}  // namespace shardkeep
