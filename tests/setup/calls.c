/* The C API beyond its example, on two ranks. It ends the job at the first thing that is wrong. */
#include <shardkeep/shardkeep.h>
#include <stdio.h>
#include <string.h>

static void require(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "line %d fails; the last message is: %s\n", line, shardkeep_message());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

#define REQUIRE(condition) require(condition, __LINE__)
#define SAYS(words) (strstr(shardkeep_message(), words) != NULL)

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  shardkeep_checkpointer* ckpt = NULL;
  int64_t step = -1;
  const shardkeep_options wrong = {.keep_last = -1};
  REQUIRE(shardkeep_open(&ckpt, MPI_COMM_WORLD, argv[1], &wrong) == SHARDKEEP_MISUSE);
  REQUIRE(shardkeep_restore(ckpt, &step) == SHARDKEEP_MISUSE && SAYS("`keep`"));
  REQUIRE(shardkeep_open(&ckpt, MPI_COMM_WORLD, argv[1], NULL) == SHARDKEEP_OK);

  double first[4] = {0, 0, 0, 0};
  double second[4] = {-1, 2 * rank + 1, 2 * rank + 2, -1};
  double* u = first;
  const shardkeep_array box = {.type = SHARDKEEP_FLOAT64,
                               .placement = SHARDKEEP_BOX,
                               .pointer = (void*)&u,
                               .dims = 1,
                               .shape = {4},
                               .global_shape = {4},
                               .offset = {2 * rank},
                               .ghosts = {1}};
  int64_t ids[3] = {4 - rank, 1 + rank, 0};
  int32_t cells[3] = {40 - 10 * rank, 10 + 10 * rank, 0};
  int64_t used = 2;
  const shardkeep_array by_id = {.type = SHARDKEEP_INT32,
                                 .placement = SHARDKEEP_ROWS_BY_ID,
                                 .data = cells,
                                 .dims = 1,
                                 .shape = {3},
                                 .global_shape = {4},
                                 .ids = ids,
                                 .first_id = 1,
                                 .rows = &used};
  float list[3] = {1, 2, 3};
  int64_t length = 2 + rank;
  shardkeep_array dealt = {.type = SHARDKEEP_FLOAT32,
                           .placement = SHARDKEEP_DEALT,
                           .data = list,
                           .dims = 1,
                           .shape = {3},
                           .rows = &length};
  REQUIRE(shardkeep_declare(ckpt, "mesh/u", &box) == 0);
  REQUIRE(shardkeep_declare(ckpt, "mesh/cells", &by_id) == 0);
  REQUIRE(shardkeep_declare(ckpt, "list", &dealt) == 0);
  REQUIRE(shardkeep_restore(ckpt, &step) == 0 && step == -1);

  /* One rank's mistake, which it ignores, fails the save on all. */
  const shardkeep_array untyped = {.data = list};
  if (rank == 1) REQUIRE(shardkeep_declare(ckpt, "list", &untyped) == SHARDKEEP_MISUSE);
  REQUIRE(shardkeep_save(ckpt, 7) == SHARDKEEP_MISUSE && SAYS("type is not set"));
  REQUIRE(shardkeep_declare(ckpt, "list", &dealt) == 0);
  u = second;
  REQUIRE(shardkeep_save(ckpt, 7) == 0);

  u = first;
  ids[0] = 1 + 2 * rank;
  ids[1] = 2 + 2 * rank;
  length = 0;
  dealt.shape[0] = 2;
  REQUIRE(shardkeep_declare(ckpt, "list", &dealt) == 0);
  REQUIRE(shardkeep_restore(ckpt, &step) == SHARDKEEP_MISMATCH && SAYS("room for 2"));
  REQUIRE(length == 0 && first[1] == 0);
  dealt.shape[0] = 3;
  REQUIRE(shardkeep_declare(ckpt, "list", &dealt) == 0);
  REQUIRE(shardkeep_restore(ckpt, &step) == 0 && step == 7 && length == 2 + rank);
  REQUIRE(first[0] == 0 && first[1] == second[1] && first[2] == second[2] && first[3] == 0);
  REQUIRE(cells[0] == 10 * ids[0] && cells[1] == 10 * ids[1] && cells[2] == 0);

  shardkeep_array field = {.type = SHARDKEEP_FLOAT64,
                           .data = first,
                           .dims = 2,
                           .shape = {2, 2},
                           .struct_bytes = 16,
                           .field_bytes = 8};
  REQUIRE(shardkeep_declare(ckpt, "list", &field) != 0 && SAYS("does not fit in struct_bytes"));
  field.shape[1] = 0;
  REQUIRE(shardkeep_declare(ckpt, "list", &field) != 0 && SAYS("dims too large"));
  dealt.rows = &used;
  REQUIRE(shardkeep_declare(ckpt, "list", &dealt) == 0);
  REQUIRE(shardkeep_restore(ckpt, &step) == SHARDKEEP_MISMATCH && SAYS("the same count"));
  REQUIRE(shardkeep_close(&ckpt) == 0 && ckpt == NULL && shardkeep_close(&ckpt) == 0);

  /* A program that looks only at the last code still hears that nothing was saved. */
  const shardkeep_options often = {.every_steps = 1};
  REQUIRE(shardkeep_open(&ckpt, MPI_COMM_WORLD, argv[1], &often) == 0);
  REQUIRE(shardkeep_declare(ckpt, "mesh/u", &box) == 0);
  REQUIRE(shardkeep_step(ckpt, 1, NULL) == SHARDKEEP_MISUSE);
  REQUIRE(shardkeep_finish(&ckpt) == SHARDKEEP_MISUSE && SAYS("restore"));
  REQUIRE(shardkeep_save(ckpt, 1) == SHARDKEEP_MISUSE && SAYS("is null"));

  /* A shared node drifts, and one rank then restores all. */
  double nodes[3] = {rank, rank + 1, 0};
  shardkeep_array face = {.type = SHARDKEEP_FLOAT64,
                          .placement = SHARDKEEP_BOX,
                          .data = nodes,
                          .dims = 1,
                          .shape = {2},
                          .global_shape = {3},
                          .offset = {rank}};
  REQUIRE(shardkeep_open(&ckpt, MPI_COMM_WORLD, argv[2], NULL) == 0);
  REQUIRE(shardkeep_declare(ckpt, "nodes", &face) == 0 && shardkeep_save(ckpt, 1) == 0);
  nodes[0] += 0.5 * rank;
  REQUIRE(shardkeep_save(ckpt, 2) == 0 && shardkeep_close(&ckpt) == 0);
  face.shape[0] = 3;
  for (int lowest = 0; lowest < 2 && rank == 0; ++lowest) {
    const shardkeep_options options = {.lowest_rank = lowest};
    REQUIRE(shardkeep_open(&ckpt, MPI_COMM_SELF, argv[2], &options) == 0);
    REQUIRE(shardkeep_declare(ckpt, "nodes", &face) == 0);
    REQUIRE(shardkeep_restore(ckpt, &step) == (lowest ? SHARDKEEP_OK : SHARDKEEP_MISMATCH));
    REQUIRE(shardkeep_close(&ckpt) == 0 && nodes[1] == 1 && nodes[2] == 2 * lowest);
  }

  REQUIRE(shardkeep_open(&ckpt, MPI_COMM_WORLD, argv[1], NULL) == 0);
  MPI_Finalize();
  if (shardkeep_finish(&ckpt) != SHARDKEEP_MISUSE) return 1;
  return 0;
}
