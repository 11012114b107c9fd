#include "c/arrays.hpp"

#include <cstring>

#include <shardkeep/random.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "state/declared.hpp"

namespace shardkeep {
namespace {

constexpr std::array c_dtypes{DType::float32,   DType::float64,    DType::int32,  DType::int64,
                              DType::complex64, DType::complex128, DType::int8,   DType::int16,
                              DType::uint8,     DType::uint16,     DType::uint32, DType::uint64};

TensorKey key_named(const char* name) {
  if (name == nullptr) fail(ErrorKind::misuse, "the name is null");
  const std::string_view text = name;
  const auto slash = text.find('/');
  if (text.ends_with('/')) fail(ErrorKind::misuse, "the name ends with a slash");
  if (slash == std::string_view::npos) return {name, only_entry};
  return {std::string(text.substr(0, slash)), std::string(text.substr(slash + 1))};
}

void check_array(const shardkeep_array& array) {
  const auto require = [](bool holds, std::string_view what) {
    if (!holds) fail(ErrorKind::misuse, "{}", what);
  };
  const auto has = [](const auto& numbers, int from = 0) {
    return std::any_of(numbers + from, std::end(numbers), [](auto one) { return one != 0; });
  };
  require(array.type >= 1 && array.type <= std::ssize(c_dtypes), "its type is not set, or unknown");
  require(array.placement >= 0 && array.placement <= SHARDKEEP_PER_RANK,
          "its placement is unknown");
  require(array.dims >= 0 && array.dims <= SHARDKEEP_MAX_DIMS, "dims must be from 0 to 8");
  require(!has(array.shape, array.dims), "its shape has more sizes than dims says");
  require(array.data == nullptr || array.pointer == nullptr, "it has both data and a pointer");
  require(array.ids == nullptr || array.ids_pointer == nullptr,
          "it has both ids and a pointer to them");
  const bool is_box = array.placement == SHARDKEEP_BOX;
  const bool is_by_id = array.placement == SHARDKEEP_ROWS_BY_ID;
  require(is_box || (!has(array.offset) && !has(array.ghosts)),
          "only a box has an offset or ghosts");
  require(is_by_id || (array.ids == nullptr && array.ids_pointer == nullptr),
          "it has ids, and its placement is not SHARDKEEP_ROWS_BY_ID");
  require(is_box || is_by_id || (!has(array.global_shape) && array.has_gaps == 0),
          "only a box and rows by id have a global shape or gaps");
  require(array.dims > 0 || (array.rows == nullptr && array.struct_bytes == 0),
          "one number has neither rows nor fields; set dims");
  require(array.reserve == nullptr || (array.rows != nullptr && array.pointer != nullptr),
          "reserve needs rows and a pointer");
  const Shape row(array.shape + std::min(1, array.dims), array.shape + array.dims);
  const DType dtype = c_dtypes[array.type - 1];
  require(!shape_problem(row, dtype), "its shape has a size that is negative or too large");
  require(is_box ? volume(Shape(array.global_shape, array.global_shape + array.dims)) != 0
                 : volume(row) > 0,
          "a size is 0 that cannot be; is dims too large?");
  require(!is_by_id || !has(array.global_shape, 1) ||
              std::equal(row.begin(), row.end(), array.global_shape + 1),
          "its rows have another shape than those of global_shape");
  const auto row_bytes = static_cast<std::size_t>(volume(row) * element_bytes(dtype));
  require(array.struct_bytes == 0 ? array.field_bytes == 0
                                  : array.field_bytes < array.struct_bytes &&
                                        row_bytes <= array.struct_bytes - array.field_bytes,
          "a row of it, from field_bytes on, does not fit in struct_bytes");
}

template <class T>
T* current_pointer(T* fixed, const void* address) {
  if (address != nullptr) std::memcpy(static_cast<void*>(&fixed), address, sizeof(void*));
  return fixed;
}

Placement placement_of(const shardkeep_array& array, const Shape& shape) {
  const auto first = [&](const auto& numbers) { return Shape(numbers, numbers + array.dims); };
  Placement placement;
  if (array.placement == SHARDKEEP_DEALT) placement = dealt();
  if (array.placement == SHARDKEEP_PER_RANK) placement = per_rank();
  if (array.placement == SHARDKEEP_BOX) {
    LocalBox box{first(array.offset), shape, first(array.ghosts)};
    for (int axis = 0; axis < array.dims; ++axis) box.shape[axis] -= 2 * array.ghosts[axis];
    placement = boxes(first(array.global_shape), {box});
  }
  if (array.placement == SHARDKEEP_ROWS_BY_ID) {
    const std::int64_t* ids = current_pointer(array.ids, array.ids_pointer);
    const auto rows = shape.empty() ? 0 : shape[0];
    if (ids == nullptr && rows > 0) fail(ErrorKind::misuse, "its rows have no ids");
    placement.kind = Placement::RowsById{array.global_shape[0],
                                         [=] { return std::span(ids, rows); }, array.first_id};
  }
  return array.has_gaps != 0 ? with_gaps(placement) : placement;
}

Shape shape_of(const shardkeep_array& array, std::int64_t rows) {
  Shape shape(array.shape, array.shape + array.dims);
  if (array.rows != nullptr) shape[0] = rows;
  return shape;
}

LocalTensor memory_of(const shardkeep_array& array, const Shape& shape) {
  auto* first = static_cast<std::byte*>(current_pointer(array.data, array.pointer));
  const DType dtype = c_dtypes[array.type - 1];
  if (array.struct_bytes == 0) return host_tensor(first, dtype, shape);
  return host_field(first == nullptr ? nullptr : first + array.field_bytes, dtype, shape,
                    static_cast<std::int64_t>(array.struct_bytes));
}

}  // namespace

void DeclaredArrays::remember_error(const char* name, const std::function<void()>& call) {
  const std::string text = name == nullptr ? "" : name;
  try {
    call();
  } catch (...) {
    const Error error = current_error({.tensor = printable(text)});
    errors_.insert_or_assign(text, error);
    throw Error(error);
  }
}

void DeclaredArrays::declare(const char* name, const shardkeep_array* array) {
  remember_error(name, [&] {
    const TensorKey key = key_named(name);
    if (array == nullptr) fail(ErrorKind::misuse, "the array is null");
    check_array(*array);
    // What is fixed can be checked now, and not at the first save, hours into the job.
    if (array->pointer == nullptr && array->rows == nullptr &&
        array->placement != SHARDKEEP_ROWS_BY_ID) {
      const Shape shape = shape_of(*array, 0);
      (void)shardkeep::declare(key, memory_of(*array, shape), placement_of(*array, shape), 0);
    }
    if (!components_.contains(key.component))
      state_.add(key.component, [this](Entries& entries) { walk(entries); });
    components_[key.component][key.name].given = *array;
    errors_.erase(name);
  });
}

void DeclaredArrays::describe(const char* name, const char* attribute, const char* text) {
  remember_error(name, [&] {
    const TensorKey key = key_named(name);
    const auto arrays = components_.find(key.component);
    if (arrays == components_.end() || !arrays->second.contains(key.name))
      fail(ErrorKind::misuse, "it has not been declared");
    if (attribute == nullptr || text == nullptr || !is_utf8(attribute) || !is_utf8(text))
      fail(ErrorKind::misuse, "an attribute and its text must be UTF-8");
    arrays->second[key.name].attributes[attribute] = text;
  });
}

const State& DeclaredArrays::state() {
  reserved_.clear();
  counts_.clear();
  if (errors_.empty()) return state_;
  failing_ = {};
  failing_.add("state", [this](Entries&) { throw Error(errors_.begin()->second); });
  return failing_;
}

std::int64_t DeclaredArrays::make_room(Entries& entries, const Slot& slot,
                                       const shardkeep_array& array) {
  if (array.rows == nullptr) return array.shape[0];
  const auto stored = entries.stored_rows(slot);
  const auto rows = stored.value_or(*array.rows);
  if (rows < 0) fail(ErrorKind::misuse, "it has {} rows", rows);
  if (array.reserve == nullptr && rows > array.shape[0]) {
    fail(stored ? ErrorKind::mismatch : ErrorKind::misuse,
         "this rank has {} rows of it, and room for {}", rows, array.shape[0]);
  }
  if (entries.stored() != nullptr) {
    const auto others = counts_.try_emplace({array.rows, entries.stored()->id}, rows).first->second;
    if (others != rows) {
      fail(ErrorKind::mismatch, "it would get {} rows, and another array with the same count {}",
           rows, others);
    }
  }
  if (!stored) return rows;
  entries.after_restore([count = array.rows, rows] { *count = rows; });
  auto& reserved = reserved_[array.pointer];
  if (array.reserve != nullptr && rows > std::max(*array.rows, reserved)) {
    if (array.reserve(array.context, rows) != 0)
      fail(ErrorKind::io, "the program could not make room for {} rows", rows);
    reserved = rows;
  }
  return rows;
}

void DeclaredArrays::walk(Entries& entries) {
  for (const auto& [name, array] : components_.at(entries.component())) {
    const ErrorSite site{.tensor = TensorKey{entries.component(), name}.text()};
    const shardkeep_array& given = array.given;
    Slot slot{.name = name, .own_name = name, .attributes = array.attributes};
    const auto shape = at_site(site, [&] {
      slot.placement = placement_of(given, shape_of(given, 0));
      return shape_of(given, make_room(entries, slot, given));
    });
    // Room for a later array may move this one.
    detail::after_walk(entries, [site, &given, slot, shape](Entries& later, const auto&) mutable {
      at_site(site, [&] {
        slot.placement = placement_of(given, shape);
        later.tensor(slot, memory_of(given, shape));
      });
    });
  }
}

}  // namespace shardkeep
