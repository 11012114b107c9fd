#include "partitions/committed.hpp"

#include <cstring>

namespace shardkeep {

/// Reads and checks the small datasets that say what the large ones hold.
class CommittedPartitions::Opener {
 public:
  Opener(CommittedPartitions& result, std::shared_ptr<BlockSource> source,
         LazyComponent::Adoption adoption)
      : result_(result),
        schema_(*result.schema_),
        source_(std::move(source)),
        adoption_(adoption) {}

  void run() {
    const TensorInfo* embeddings = find(dataset::embeddings);
    if (embeddings == nullptr || embeddings->shape.size() != 2) refuse("it is not an entity type");
    rows_ = embeddings->shape[0];
    const auto wanted = schema_.offsets.back();
    if (rows_ > wanted || (rows_ < wanted && !adoption_.warm_start)) {
      refuse(
          fmt::format("it is stored with {} rows and the store has {}; a table can gain rows only "
                      "through init_from, and never loses any",
                      rows_, wanted));
    }
    open_field(schema_.fields[0]);
    offsets_ = rising(dataset::offsets, rows_);
    if (offsets_.size() < 2) malformed(dataset::offsets);
    read_presence();
    if (adoption_.with_optimizer) {
      open_state();
      open_opaque();
    }
    if (offsets_ == schema_.offsets && !adoption_.warm_start)
      result_.exact_in_ = source_->info().id;
    require_initialiser();
  }

 private:
  [[nodiscard]] const TensorInfo* find(const std::string& name) const {
    return source_->info().find({result_.component_, name});
  }
  [[noreturn]] void refuse(const std::string& cause) const {
    throw Error(ErrorKind::mismatch, cause, {.tensor = result_.component_});
  }
  [[noreturn]] void malformed(const std::string& name) const {
    refuse(fmt::format("its dataset {} is missing or is not that of an entity type", name));
  }

  /// A dataset of numbers that never fall, from 0 to `most`.
  [[nodiscard]] std::vector<std::int64_t> rising(const std::string& name, std::int64_t most) const {
    const TensorInfo* stored = find(name);
    if (stored == nullptr || stored->dtype != DType::int64 || stored->bytes() > 1 << 28)
      malformed(name);
    std::vector<std::int64_t> numbers(volume(stored->shape));
    StoredTensor(source_, *stored).read(0, std::as_writable_bytes(std::span(numbers)));
    if (!std::ranges::is_sorted(numbers) ||
        (!numbers.empty() && (numbers[0] < 0 || numbers.back() > most))) {
      malformed(name);
    }
    return numbers;
  }

  [[nodiscard]] std::vector<Range> ranges(const std::string& name) const {
    const auto ends = rising(name, rows_);
    std::vector<Range> result;
    for (std::size_t i = 0; i + 1 < ends.size(); i += 2) result.push_back({ends[i], ends[i + 1]});
    return result;
  }

  /// Whether the stored partition of this number has the rows of ours.
  [[nodiscard]] bool is_same_part(std::size_t part) const {
    return part + 1 < std::min(offsets_.size(), schema_.offsets.size()) &&
           Range{offsets_[part], offsets_[part + 1]} == schema_.rows_of(static_cast<int>(part));
  }

  void read_presence() {
    for (const Range rows : ranges(dataset::present)) result_.present_.append(rows);
    if (find(dataset::empty_present) == nullptr) return;
    for (const auto part : rising(dataset::empty_present, std::ssize(offsets_) - 2)) {
      if (is_same_part(part)) result_.empty_but_written_[part] = true;
    }
  }

  void open_field(const Field& field) {
    const TensorInfo* stored = find(field.dataset);
    if (stored == nullptr) refuse(fmt::format("{} is not stored", field.dataset));
    if (stored->dtype != field.dtype || stored->shape != field.shape(rows_)) {
      refuse(fmt::format("{} is stored as {} {}, and the store has {} {}", field.dataset,
                         dtype_name(stored->dtype), shape_text(stored->shape),
                         dtype_name(field.dtype), shape_text(field.shape(schema_.offsets.back()))));
    }
    result_.fields_.emplace_back(source_, *stored);
  }

  void open_state() {
    if (find(dataset::state_present) == nullptr) return;
    for (const TensorInfo& stored : source_->info().tensors) {
      if (stored.key.component == result_.component_ &&
          stored.key.name.starts_with(dataset::state) &&
          std::ranges::count(schema_.fields, stored.key.name, &Field::dataset) == 0) {
        refuse(fmt::format("{} is stored, and the store has no such state", stored.key.name));
      }
    }
    for (const Field& field : std::span(schema_.fields).subspan(1)) open_field(field);
    if (schema_.fields.size() == 1) return;
    for (const Range rows : ranges(dataset::state_present)) result_.with_state_.append(rows);
  }

  void open_opaque() {
    const TensorInfo* stored = find(dataset::opaque);
    if (stored == nullptr) return;
    const auto ends = rising(dataset::opaque_offsets, stored->bytes());
    if (ends.size() != offsets_.size()) malformed(dataset::opaque_offsets);
    for (std::size_t part = 0; part + 1 < ends.size(); ++part) {
      if (ends[part] == ends[part + 1]) continue;
      if (!is_same_part(part)) {
        refuse(fmt::format(
            "partition {} has opaque optimizer state, so its rows cannot change; a warm "
            "start of the model alone leaves that out",
            part));
      }
      result_.opaque_ranges_[part] = {ends[part], ends[part + 1]};
    }
    result_.opaque_.emplace(source_, *stored);
  }

  void require_initialiser() const {
    for (int part = 0; part < schema_.parts() && !schema_.type.initialise; ++part) {
      const auto rows = schema_.rows_of(part);
      if (const auto count = result_.present_.count_in(rows); count > 0 && count < rows.size()) {
        refuse(fmt::format(
            "only {} of the {} rows of partition {} are stored; give the entity type an "
            "`initialise` for the rest",
            count, rows.size(), part));
      }
    }
  }

  CommittedPartitions& result_;
  const Schema& schema_;
  std::shared_ptr<BlockSource> source_;
  LazyComponent::Adoption adoption_;
  std::int64_t rows_ = 0;
  std::vector<std::int64_t> offsets_;
};

CommittedPartitions::CommittedPartitions(const Schema& schema)
    : schema_(&schema), empty_but_written_(schema.parts()), opaque_ranges_(schema.parts()) {}

CommittedPartitions::CommittedPartitions(const Schema& schema,
                                         const std::shared_ptr<BlockSource>& source,
                                         const std::string& component,
                                         LazyComponent::Adoption adoption)
    : CommittedPartitions(schema) {
  if (!source || std::ranges::none_of(source->info().tensors, [&](const TensorInfo& tensor) {
        return tensor.key.component == component;
      })) {
    return;
  }
  component_ = component;
  block_bytes_ = source->info().block_bytes;
  Opener(*this, source, adoption).run();
}

bool CommittedPartitions::has(int part) const {
  return empty_but_written_[part] || present_.count_in(schema_->rows_of(part)) > 0;
}

void CommittedPartitions::read(std::size_t field, std::int64_t offset,
                               std::span<std::byte> out) const {
  rows_with(field).divide({offset, offset + std::ssize(out)}, schema_->fields[field].row_bytes,
                          [&](Range bytes, bool stored) {
                            const auto part = out.subspan(bytes.begin - offset, bytes.size());
                            if (stored) fields_[field].read(bytes.begin, part);
                            if (!stored) std::memset(part.data(), 0, part.size());
                          });
}

void CommittedPartitions::read_opaque(int part, std::int64_t offset,
                                      std::span<std::byte> out) const {
  if (!out.empty()) opaque_->read(opaque_ranges_[part].begin + offset, out);
}

void CommittedPartitions::check(Share share) const {
  for (const StoredTensor& field : fields_) field.check(share.index, share.count);
  if (opaque_) opaque_->check(share.index, share.count);
}

bool CommittedPartitions::is_exactly(const std::string& version_id, const std::string& component,
                                     std::int64_t block_bytes) const {
  return !exact_in_.empty() && exact_in_ == version_id && component_ == component &&
         block_bytes_ == block_bytes;
}

}  // namespace shardkeep
