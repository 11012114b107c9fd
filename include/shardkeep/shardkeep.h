/** @file
 * shardkeep for C99, and for C++ that cannot use the C++ headers. Each call returns 0 or an error's
 * code, and a collective call returns the same on all ranks. Use a checkpointer from one thread at
 * a time.
 */
#ifndef SHARDKEEP_SHARDKEEP_H
#define SHARDKEEP_SHARDKEEP_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size) */
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The kinds of error, as in `shardkeep::ErrorKind`. */
enum {
  SHARDKEEP_OK,
  SHARDKEEP_ABSENT,
  SHARDKEEP_DAMAGED,
  SHARDKEEP_MISMATCH,
  SHARDKEEP_MISUSE,
  SHARDKEEP_IO,
  SHARDKEEP_BUSY,
  SHARDKEEP_UNSUPPORTED,
  SHARDKEEP_DENIED,
  SHARDKEEP_NO_BUCKET,
  SHARDKEEP_UNREACHABLE
};

/** The types of elements. */
enum {
  SHARDKEEP_FLOAT32 = 1,
  SHARDKEEP_FLOAT64,
  SHARDKEEP_INT32,
  SHARDKEEP_INT64,
  SHARDKEEP_COMPLEX64,
  SHARDKEEP_COMPLEX128,
  SHARDKEEP_INT8,
  SHARDKEEP_INT16,
  SHARDKEEP_UINT8,
  SHARDKEEP_UINT16,
  SHARDKEEP_UINT32,
  SHARDKEEP_UINT64
};

/** Which part of the whole a rank's array is. */
enum {
  SHARDKEEP_REPLICATED, /**< All of it. */
  SHARDKEEP_BOX,        /**< The box at `offset` in `global_shape`. Boxes may overlap. */
  SHARDKEEP_ROWS_BY_ID, /**< The rows with `ids`, of `global_shape[0]`. */
  SHARDKEEP_DEALT,      /**< Any number of rows, which are dealt evenly when the ranks change. */
  SHARDKEEP_PER_RANK    /**< An array of its own, which needs the same number of ranks. */
};

#define SHARDKEEP_MAX_DIMS 8

typedef struct shardkeep_checkpointer shardkeep_checkpointer;

/** What is zero is off, or has its default. */
typedef struct shardkeep_options {
  int64_t every_steps;       /**< Save at each multiple of this step, */
  double every_seconds;      /**< and when so long has passed since the last save. */
  int keep_last;             /**< Keep so many versions, and not all. */
  int stop_on_signal;        /**< Save and stop after USR1 or TERM. */
  int64_t local_every_steps; /**< Make local saves so often, */
  const char* local_dir;     /**< in this folder of each host. */
  const char* save_to;       /**< Mirror the run to `s3://BUCKET/PREFIX`. */
  int lowest_rank; /**< On other ranks, restore the lowest rank's copy of what had drifted apart. */
} shardkeep_options;

/** An array in row-major order. What does not apply stays zero. All that it points to is read anew
 * at each save and restore.
 */
typedef struct shardkeep_array {
  int type;
  int placement;
  void* data;    /**< Its first element, if the memory never moves. */
  void* pointer; /**< Or else the address of the program's pointer to it, such as `&u`. */
  int dims;      /**< 0 for one number. */
  int64_t shape[SHARDKEEP_MAX_DIMS]; /**< Of the local array, with its ghost cells. */

  size_t struct_bytes; /**< For a field of an array of structs: `sizeof` the struct, */
  size_t field_bytes;  /**< and `offsetof` the field. */

  int64_t global_shape[SHARDKEEP_MAX_DIMS];
  int64_t offset[SHARDKEEP_MAX_DIMS]; /**< Of the first cell that is no ghost. */
  int64_t ghosts[SHARDKEEP_MAX_DIMS]; /**< At each end of an axis. They are left alone. */
  int has_gaps;                       /**< What no rank holds is stored as zeros. */

  int64_t* ids;      /**< One for each row, if they never move. */
  void* ids_pointer; /**< Or else the address of the program's pointer to them. */
  int64_t first_id;  /**< That of the first row of the whole. */

  /** How many rows are in use, if that changes. `shape[0]` is then how many there is room for.
   * Unless the rows have ids or are a box, a restore sets it. */
  int64_t* rows;
  /** In place of that limit, a restore calls this for more rows than are in use. It makes room for
   * so many, keeps the contents, and returns 0. */
  int (*reserve)(void* context, int64_t rows);
  void* context;
} shardkeep_array;

/** Collective. Opens the folder `run` as its one writer. `options` may be null. */
int shardkeep_open(shardkeep_checkpointer** checkpointer, MPI_Comm comm, const char* run,
                   const shardkeep_options* options);
/** The same with a communicator of Fortran. */
int shardkeep_open_fortran(shardkeep_checkpointer** checkpointer, MPI_Fint comm, const char* run,
                           const shardkeep_options* options);

/** Local. Adds an array to the state, or replaces the one of that name. `mesh/u` is the dataset `u`
 * of the file `mesh.h5`. After an error, saves and restores fail until the name is declared anew.
 */
int shardkeep_declare(shardkeep_checkpointer* checkpointer, const char* name,
                      const shardkeep_array* array);

/** Local. Gives the dataset of a declared array an attribute, such as `units`. An error counts as
 * one of its declaration. */
int shardkeep_describe(shardkeep_checkpointer* checkpointer, const char* name,
                       const char* attribute, const char* text);

/** Collective. Loads the newest save, and sets `*step` to its step. If the run has never saved,
 * nothing changes.
 */
int shardkeep_restore(shardkeep_checkpointer* checkpointer, int64_t* step);

/** Collective. Call it after each step; it saves when that is due. `*stop` becomes 0, or else this
 * step is saved and the program should close and exit with that code.
 */
int shardkeep_step(shardkeep_checkpointer* checkpointer, int64_t step, int* stop);

/** Collective. Saves now, and returns when the version is durable. */
int shardkeep_save(shardkeep_checkpointer* checkpointer, int64_t step);

/** Collective. Saves the last step if it is unsaved, and then closes. If that step was refused, so
 * is this. */
int shardkeep_finish(shardkeep_checkpointer** checkpointer);

/** Collective. Waits for the save in flight, frees the checkpointer and makes it null, also after
 * an error. With one that is null already it does nothing. */
int shardkeep_close(shardkeep_checkpointer** checkpointer);

/** The message of this thread's last error. */
const char* shardkeep_message(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif
