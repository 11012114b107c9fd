/* Particles swing round the centre of all of them, and each belongs to the rank whose strip of
 * space it is in. The result is the same, bit for bit, however often the job is resumed and on
 * however many ranks.
 *
 *   mpirun -n 4 particles RUN STEPS
 */
#include <shardkeep/shardkeep.h>
#include <stdio.h>
#include <stdlib.h>

enum { all_particles = 2000 };

typedef struct {
  double motion[6]; /* The position, and then the velocity. */
  int64_t id;
} Particle;

static Particle* particles;
static int64_t count;
static int rank;
static int ranks;

static int reserve(void* context, int64_t rows) {
  Particle* room = realloc(particles, (rows + 1) * sizeof *particles);
  (void)context;
  if (room != NULL) particles = room;
  return room == NULL;
}

static int strip_of(const Particle* particle) {
  const int strip = (int)((particle->motion[0] + 1) / 2 * ranks);
  if (strip < 0) return 0;
  return strip < ranks ? strip : ranks - 1;
}

static int by_strip(const void* one, const void* other) { return strip_of(one) - strip_of(other); }

/* Sends each particle to the rank of its strip. */
static void migrate(void) {
  int sent[ranks];
  int sent_at[ranks];
  int got[ranks];
  int got_at[ranks];
  qsort(particles, count, sizeof *particles, by_strip);
  for (int peer = 0; peer < ranks; ++peer) sent[peer] = 0;
  for (int64_t i = 0; i < count; ++i) sent[strip_of(&particles[i])] += sizeof *particles;
  MPI_Alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, MPI_COMM_WORLD);
  int sent_bytes = 0;
  int got_bytes = 0;
  for (int peer = 0; peer < ranks; ++peer) {
    sent_at[peer] = sent_bytes;
    got_at[peer] = got_bytes;
    sent_bytes += sent[peer];
    got_bytes += got[peer];
  }
  Particle* leaving = particles;
  particles = NULL;
  count = got_bytes / (int)sizeof *particles;
  if (reserve(NULL, count) != 0) MPI_Abort(MPI_COMM_WORLD, 1);
  MPI_Alltoallv(leaving, sent, sent_at, MPI_BYTE, particles, got, got_at, MPI_BYTE, MPI_COMM_WORLD);
  free(leaving);
}

static void advance(void) {
  int64_t sums[3] = {0, 0, 0}; /* Integers add up alike in any order. */
  for (int64_t i = 0; i < count; ++i) {
    for (int axis = 0; axis < 3; ++axis) sums[axis] += (int64_t)(particles[i].motion[axis] * 1e9);
  }
  MPI_Allreduce(MPI_IN_PLACE, sums, 3, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  for (Particle* one = particles; one < particles + count; ++one) {
    for (int axis = 0; axis < 3; ++axis) {
      const double away = one->motion[axis] - (double)sums[axis] / 1e9 / all_particles;
      one->motion[3 + axis] -= 0.01 * away * away * away;
      one->motion[axis] += 0.01 * one->motion[3 + axis];
    }
  }
  migrate();
}

static void place_particles(void) {
  if (reserve(NULL, all_particles) != 0) MPI_Abort(MPI_COMM_WORLD, 1);
  for (int64_t id = rank; id < all_particles; id += ranks) {
    Particle* one = &particles[count++];
    *one = (Particle){.id = id};
    for (int axis = 0; axis < 3; ++axis)
      one->motion[axis] = (double)(id * (7919 + 104 * axis) % 1999) / 1000 - 1;
  }
}

/* The checkpoints. */
static void check(int code) {
  if (code != 0) fprintf(stderr, "%s\n", shardkeep_message());
  if (code != 0) MPI_Abort(MPI_COMM_WORLD, 1);
}

static int simulate(const char* run, int64_t step, int64_t steps) {
  const shardkeep_options options = {.every_steps = 200, .keep_last = 2, .stop_on_signal = 1};
  shardkeep_checkpointer* ckpt = NULL;
  check(shardkeep_open(&ckpt, MPI_COMM_WORLD, run, &options));
  /* clang-format off */
  shardkeep_array field = {.type = SHARDKEEP_FLOAT64, .dims = 2, .shape = {0, 6},
                           .placement = SHARDKEEP_DEALT, .pointer = (void*)&particles,
                           .struct_bytes = sizeof(Particle), .rows = &count, .reserve = reserve};
  /* clang-format on */
  check(shardkeep_declare(ckpt, "particles/motion", &field));
  check(shardkeep_describe(ckpt, "particles/motion", "units", "m, m/s"));
  field.type = SHARDKEEP_INT64, field.shape[1] = 1, field.field_bytes = offsetof(Particle, id);
  check(shardkeep_declare(ckpt, "particles/id", &field));

  int stop = 0;
  check(shardkeep_restore(ckpt, &step));
  while (step < steps && stop == 0) {
    advance();
    check(shardkeep_step(ckpt, ++step, &stop));
  }
  check(shardkeep_finish(&ckpt));
  return stop;
}

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int code = 2;
  if (argc == 3) {
    place_particles();
    code = simulate(argv[1], 0, strtoll(argv[2], NULL, 10));
  } else if (rank == 0) {
    fprintf(stderr, "usage: particles RUN STEPS\n");
  }
  MPI_Finalize();
  return code;
}
