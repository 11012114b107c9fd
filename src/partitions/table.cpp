#include "partitions/table.hpp"

#include "base/buffer.hpp"
#include "partitions/datasets.hpp"

namespace shardkeep {

Table::Table(Schema schema, int first_part_id, std::shared_ptr<StoreContext> store)
    : schema_(std::move(schema)), first_part_id_(first_part_id), store_(std::move(store)) {}

Directory& Table::directory() const {
  if (!store_->staging) fail(ErrorKind::misuse, "the PartitionStore is closed");
  return *store_->directory;
}

void Table::require_usable() const {
  if (refusal_) throw Error(*refusal_);
}

std::unique_ptr<Turns::Ticket> Table::get_in_line(int part, Access access) {
  if (part < 0 || part >= schema_.parts()) {
    fail(ErrorKind::misuse, "{:?} has {} partitions, and no number {}", schema_.type.name,
         schema_.parts(), part);
  }
  return std::make_unique<Turns::Ticket>(turns_, part, access);
}

bool Table::write(int part, const Partition& contents, Entry::Status status) {
  const Stopwatch took;
  require_usable();
  const bool has_state = !contents.state.empty();
  if (has_state && (contents.state.size() + 1 != schema_.fields.size() ||
                    !std::ranges::all_of(schema_.type.state, [&](const RowState& one) {
                      return contents.state.contains(one.name);
                    }))) {
    fail(ErrorKind::misuse, "a partition has all the state that its type names, or none");
  }
  if (std::ssize(contents.opaque) > schema_.type.max_opaque_bytes) {
    fail(ErrorKind::misuse, "{} opaque bytes are above the type's max_opaque_bytes of {}",
         contents.opaque.size(), schema_.type.max_opaque_bytes);
  }
  // All that can fail on this side does so before a byte is overwritten.
  std::vector<Extent> extents{{schema_.start_of(part, schema_.fields.size()), contents.opaque}};
  std::vector<Buffer> copies;
  std::int64_t total = std::ssize(contents.opaque);
  for (std::size_t field = 0; field < (has_state ? schema_.fields.size() : 1); ++field) {
    const LocalTensor& tensor =
        field == 0 ? contents.embeddings : contents.state.at(schema_.fields[field].name);
    schema_.check(part, field, tensor);
    const auto bytes = schema_.type.rows[part] * schema_.fields[field].row_bytes;
    if (bytes == 0) continue;
    std::byte* start = tensor.bytes->address();
    if (start == nullptr) {
      start = copies.emplace_back().get(bytes).data();
      tensor.bytes->read(0, std::span(start, bytes));
    }
    extents.push_back({schema_.start_of(part, field), std::span(start, bytes)});
    total += bytes;
  }

  const int part_id = first_part_id_ + part;
  const Directory::Lock lock(directory(), part_id, Access::write);
  const Entry old = directory().get(part_id, 1)[0];
  if (status == Entry::Status::seeded &&
      (old.status != Entry::Status::empty || committed_.has(part)))
    return false;
  const Entry entry{status, old.generation + 1, has_state && schema_.type.rows[part] > 0,
                    std::ssize(contents.opaque)};
  store_->staging->put({part_id, entry.generation}, extents);
  directory().put(part_id, {&entry, 1});
  store_->staging->drop({part_id, old.generation});
  log_transfer("wrote", part, total, took);
  const std::scoped_lock guard(lost_writes_mutex_);
  if (status == Entry::Status::written) lost_writes_.erase(part);
  return true;
}

bool Table::read(int part, Partition& out) {
  const Stopwatch took;
  require_usable();
  if (out.embeddings.bytes || !out.embeddings.shape.empty()) schema_.check(part, 0, out.embeddings);
  for (const auto& [name, tensor] : out.state) {
    const auto field =
        std::ranges::find(schema_.fields.begin() + 1, schema_.fields.end(), name, &Field::name);
    if (field == schema_.fields.end())
      fail(ErrorKind::misuse, "the type has no state named {:?}", name);
    schema_.check(part, field - schema_.fields.begin(), tensor);
  }

  const int part_id = first_part_id_ + part;
  const Directory::Lock lock(directory(), part_id, Access::read);
  const Entry entry = directory().get(part_id, 1)[0];
  const bool staged = entry.status != Entry::Status::empty;
  if (!staged && !committed_.has(part)) return false;
  const bool has_state =
      staged ? entry.has_state != 0 : committed_.rows_with(1).count_in(schema_.rows_of(part)) > 0;
  if (!has_state) out.state.clear();
  out.opaque.resize(staged ? entry.opaque_bytes : committed_.opaque_bytes(part));
  std::int64_t total = std::ssize(out.opaque);
  for (std::size_t field = 0; field < (has_state ? schema_.fields.size() : 1); ++field) {
    fill(part, entry, field, field == 0 ? out.embeddings : out.state[schema_.fields[field].name]);
    total += schema_.type.rows[part] * schema_.fields[field].row_bytes;
  }
  if (staged) {
    store_->staging->get({part_id, entry.generation}, schema_.start_of(part, schema_.fields.size()),
                         out.opaque);
  } else {
    committed_.read_opaque(part, 0, out.opaque);
  }
  log_transfer("read", part, total, took);
  return true;
}

void Table::fill(int part, const Entry& entry, std::size_t field, LocalTensor& tensor) const {
  if (tensor.shape.empty()) tensor = schema_.allocate(part, field);
  const Range rows = schema_.rows_of(part);
  if (rows.empty()) return;
  const auto row_bytes = schema_.fields[field].row_bytes;
  Buffer copy;
  std::byte* live = tensor.bytes->address();
  const auto memory = live == nullptr ? copy.get(rows.size() * row_bytes)
                                      : std::span(live, rows.size() * row_bytes);
  if (entry.status != Entry::Status::empty) {
    store_->staging->get({first_part_id_ + part, entry.generation}, schema_.start_of(part, field),
                         memory);
  } else {
    committed_.read(field, rows.begin * row_bytes, memory);
    committed_.rows_with(0).divide(rows, 1, [&](Range some, bool stored) {
      if (stored || field != 0) return;
      schema_.type.initialise(some.begin, memory.subspan((some.begin - rows.begin) * row_bytes,
                                                         some.size() * row_bytes));
    });
  }
  if (live == nullptr) tensor.bytes->write(0, memory);
}

void Table::log_transfer(std::string_view verb, int part, std::int64_t bytes,
                         const Stopwatch& took) const {
  const double seconds = took.seconds();
  store_->log.info("{} partition {} of {:?}: {} bytes in {:.4f} s, {:.1f} MB/s", verb, part,
                   schema_.type.name, bytes, seconds, static_cast<double>(bytes) / seconds / 1e6);
}

void Table::note_lost_write(int part, const Error& error) {
  const std::scoped_lock guard(lost_writes_mutex_);
  lost_writes_.insert_or_assign(part, error);
}

std::unique_ptr<LazyComponent::Hold> Table::hold() {
  auto ticket = std::make_unique<Turns::Ticket>(turns_, Turns::all_parts, Access::read);
  ticket->wait();
  return ticket;
}

bool Table::begin_save(const std::string& component, const std::string& parent_id,
                       std::int64_t block_bytes) {
  require_usable();
  if (!lost_writes_.empty()) {
    const Error& error = lost_writes_.begin()->second;
    throw Error(error.kind(), "a background write failed, and must be made again: " + error.cause(),
                error.site());
  }
  to_save_ = directory().get(first_part_id_, schema_.parts());
  if (std::ranges::count(to_save_, Entry::Status::written, &Entry::status) == 0 &&
      committed_.is_exactly(parent_id, component, block_bytes)) {
    to_save_.clear();
  }
  return to_save_.empty();
}

void Table::declare(Entries& entries) const {
  if (to_save_.empty()) return;
  declare_datasets(entries, {schema_, committed_, *store_->staging, first_part_id_, to_save_},
                   store_->share);
}

std::function<void()> Table::prepare(std::shared_ptr<BlockSource> source,
                                     const std::string& component, Adoption adoption) {
  (void)directory();
  CommittedPartitions next(schema_, source, component, adoption);
  if (adoption.check) next.check(store_->share);
  return [this, next = std::move(next), adoption] {
    committed_ = next;
    refusal_.reset();
    lost_writes_.clear();
    if (store_->share.index == 0) forget_changes(adoption.just_saved);
  };
}

void Table::forget_changes(bool just_saved) {
  auto entries = directory().get(first_part_id_, schema_.parts());
  for (int part = 0; part < schema_.parts(); ++part) {
    Entry& entry = entries[part];
    if (entry.status == Entry::Status::empty) continue;
    if (entry.status == Entry::Status::seeded && !committed_.has(part)) continue;
    entry.status =
        just_saved && store_->staging->keeps_saved() ? Entry::Status::saved : Entry::Status::empty;
    store_->staging->drop({first_part_id_ + part, entry.generation});
  }
  directory().put(first_part_id_, entries);
}

}  // namespace shardkeep
